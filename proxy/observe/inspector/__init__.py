"""The inspector: a page that explains the latest turns.

routes.py    the page, its files and its data
shelf.py     the turns that are kept, within a limit
kinship.py   which earlier turn a request continues
report.py    a trace as JSON
verdict.py   why a turn did or did not call a tool, in a sentence
masking.py   takes keys out of all that is shown
page/        plain JavaScript modules and CSS, which are served as they are
"""

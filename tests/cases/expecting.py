"""Compares a reply with what a case expects."""

import itertools
import json
import re


def differences(expect, answer, prose=str.strip):
    """Each expected field that the answer does not have, with the value that it has."""
    if answer.error:
        return {"error": answer.error}
    found = {
        "calls": [list(call) for call in answer.calls],
        "content": prose(answer.text),
        "reasoning": prose(answer.reasoning),
        "finish": answer.finish,
    }
    wanted = {
        key: prose(value) if isinstance(value, str) else value for key, value in expect.items()
    }
    return {key: value for key, value in found.items() if wanted.get(key, value) != value}


def faults(stage, case, stream):
    """Plays a row of a file of cases. Gives each expectation that fails, with what was found."""
    answer = stage.play_case(case, stream)
    prompts = stage.script.prompts

    def unremarked_prompt(word):
        """The first prompt as it would be if nothing in the request repeated `word`."""
        numbers = itertools.count()
        text = json.dumps(case["request"])
        numbered = re.sub(re.escape(word), lambda _: f"{word}~{next(numbers)}~", text)
        stage.play_case(case | {"request": json.loads(numbered)}, stream)
        return re.sub(rf"(?<={re.escape(word)})~\d+~", "", stage.script.prompts[0])

    return _unmet(case["expect"], answer, prompts, unremarked_prompt)


def _unmet(expect, answer, prompts, unremarked_prompt):
    found = differences(expect, answer)
    if answer.error:
        return found
    prompt, names = prompts[0], [name for name, _ in answer.calls]
    size = len(answer.text) + len(answer.reasoning)

    def alternatives(options):
        unmet = [_unmet(option, answer, prompts, unremarked_prompt) for option in options]
        return all(unmet) and unmet

    # Each check gives what is wrong, or something false.
    checks = {
        "one_of": alternatives,
        "never_calls": lambda banned: [name for name in names if name in banned],
        "content_has": lambda texts: [text for text in texts if text not in answer.text],
        "min_chars": lambda least: len(answer.text) < least and [len(answer.text)],
        "max_chars": lambda most: size > most and size,
        "min_requests": lambda least: len(prompts) < least and len(prompts),
        "max_requests": lambda most: len(prompts) > most and len(prompts),
        "prompt_has": lambda texts: [text for text in texts if text not in prompt],
        "prompt_lacks": lambda texts: [text for text in texts if text in prompt],
        "prompt_end_lacks": lambda ends: prompt.rstrip().endswith(tuple(ends)),
        "prompt_matches": lambda patterns: [
            pattern for pattern in patterns if not re.search(pattern, prompt, re.DOTALL)
        ],
        "prompt_remarks_on": lambda word: prompt == unremarked_prompt(word),
    }
    for key in expect.keys() - {"calls", "content", "reasoning", "finish"}:
        if fault := checks[key](expect[key]):
            found[key] = fault
    return found

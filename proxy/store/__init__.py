"""The one bounded store, for stored responses and for replay."""

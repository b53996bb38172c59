"""The generation loop: stops, `tool_choice`, validation and mending."""

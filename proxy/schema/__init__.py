"""JSON Schema: validation, coercion, constraints, and schemas as templates show them."""

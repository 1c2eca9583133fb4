"""HTTP itself: connections, bodies, refusals, pages of a list and the OpenAPI document."""

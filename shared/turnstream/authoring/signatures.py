"""A function's parameters as a JSON schema, and a model's arguments as that function's."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from turnstream.authoring.tools import ToolError
from turnstream.authoring.turn import Turn


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.turn_names: list[str] = []
        """The parameters that get the turn. The model can neither see nor set them."""
        fixed = function.keywords if isinstance(function, partial) else {}
        fields: dict[str, Any] = {}
        for p in inspect.signature(function, eval_str=True).parameters.values():
            if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                raise TypeError(f"the tool {name} must take named parameters only, not {p}")
            hint = Any if p.annotation is p.empty else p.annotation
            if hint in (Turn, Turn | None) or (p.name == "turn" and hint is Any):
                self.turn_names.append(p.name)
            elif p.name not in fixed:
                # The prefix keeps names such as `schema` clear of pydantic's own.
                default = ... if p.default is p.empty else p.default
                fields[f"arg_{p.name}"] = Annotated[hint, pydantic.Field(alias=p.name)], default
        try:
            config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
            self._model = pydantic.create_model(name, __config__=config, **fields)
            self.schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except pydantic.PydanticUserError as error:
            raise TypeError(f"the tool {name} has a parameter that JSON cannot carry") from error
        del self.schema["title"], self.schema["additionalProperties"]

    def keywords(self, args: dict[str, Any]) -> dict[str, Any]:
        try:
            values = self._model.model_validate(args)
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ToolError(f"Invalid arguments. {'; '.join(faults)}") from None
        return {name.removeprefix("arg_"): value for name, value in values}

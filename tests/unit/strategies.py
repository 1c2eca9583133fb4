"""Hypothesis strategies for a turn's events."""

from hypothesis import strategies as st

from turnstream.protocol.events import (
    Approval,
    Data,
    Snapshot,
    Text,
    Thinking,
    ToolPreview,
    ToolUse,
)
from turnstream.protocol.fold import fold
from turnstream.protocol.parts import FilePart

texts = st.text(
    st.sampled_from(' \t\r\n"\\\u2028\x85é😀') | st.characters(codec="utf-8"), max_size=6
)
deltas = texts.filter(bool)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
_ids = st.sampled_from(["c1", "c2"])
additions = st.one_of(
    st.builds(Text, deltas),
    st.builds(Thinking, deltas),
    st.builds(ToolUse, _ids, texts, values),
    st.builds(ToolPreview, _ids, st.booleans(), texts),
    st.builds(Approval, _ids, texts, values, st.none() | st.booleans()),
    st.builds(Data, texts, values),
    st.builds(FilePart, st.just("image/png"), st.just("/api/files/f"), st.none() | deltas),
)
parts = st.lists(additions, max_size=4).map(fold)
events = st.lists(additions | st.builds(Snapshot, parts), max_size=10)

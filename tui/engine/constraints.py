"""The grammar of one reply, from its JSON schema and its tools."""

from collections.abc import Callable

from llguidance import LLMatcher, LLTokenizer

from tui.decoding.constraint import CallRules, Constraint
from tui.message import parts
from tui.prompt import schema
from tui.prompt.prompt import Prompt, PromptTools
from tui.prompt.schema_rewrite import Schema, Unenforceable
from tui.prompt.tools.block_reader import CallPatterns
from tui.prompt.tools.grammar import CallGrammar, call_grammar
from tui.prompt.tools.parameters import Parameters, not_strict, parameters_of

_MatchersFor = Callable[[frozenset[int]], schema.Matchers]


class _UniqueItems(Constraint):
    """It fails at the last token of an answer that repeats an item, so that none looks whole."""

    def __init__(
        self,
        matcher: LLMatcher,
        tokenizer: LLTokenizer,
        calls: CallRules | None,
        unique: Schema,
        written: str,
    ) -> None:
        super().__init__(matcher, tokenizer, calls)
        self._schema = unique
        self._answer = bytearray(written.encode())

    def push(self, token: int) -> None:
        from tui.prompt import unique_items  # slow to import

        super().push(token)
        if self.start is not None:
            self._answer += self._tokenizer.decode_bytes([token])
            if self.complete:
                unique_items.check(self._schema, bytes(self._answer))


def constraint_for(
    matchers_for: _MatchersFor, prompt: Prompt, json_schema: str | None
) -> tuple[Constraint, tuple[str, ...]]:
    """The constraint, and a sentence for each tool's schema that it doesn't enforce in full."""
    answer, relaxed = schema.load(json_schema) if json_schema else (None, None)
    written, rules, relaxed_tools = parts.answer(prompt.partial_reply), None, dict[str, str]()
    if prompt.tools and prompt.tools.toolset.callable:
        answer = None if prompt.tools.toolset.choice == "required" else answer
        matcher, tokenizer, rules, relaxed_tools = _for_tools(
            matchers_for, prompt, prompt.tools, answer
        )
    else:
        assert answer is not None
        matchers = matchers_for(frozenset())
        tokenizer = matchers.tokenizer
        matcher = matchers.for_grammar(schema.grammar(answer), written)
    notes = tuple(f"The schema of {name} is relaxed: {why}." for name, why in relaxed_tools.items())
    # Nothing but `uniqueItems` is relaxed in an answer's schema.
    if json_schema and answer is not None and relaxed:
        return _UniqueItems(matcher, tokenizer, rules, schema.read(json_schema), written), notes
    return Constraint(matcher, tokenizer, rules), notes


def _for_tools(
    matchers_for: _MatchersFor, prompt: Prompt, tools: PromptTools, answer: Schema | None
) -> tuple[LLMatcher, LLTokenizer, CallRules, dict[str, str]]:
    toolset, syntax = tools.toolset, tools.syntax
    required = toolset.choice == "required"
    parallel = toolset.parallel and not syntax.notation.single
    written = "" if answer is None else parts.answer(prompt.partial_reply)
    matchers = matchers_for(frozenset(tag.token for tag in syntax.tags.by_name.values()))
    parameters = {tool.name: parameters_of(tool) for tool in toolset.callable}

    def compiled(tools: dict[str, Parameters]) -> tuple[CallGrammar, LLMatcher]:
        grammar = call_grammar(syntax, tools, parallel, answer)
        return grammar, matchers.for_grammar(grammar.source, written)

    try:
        grammar, matcher = compiled(parameters)
    except Unenforceable:  # each schema has passed as a whole, but not in this notation
        for name, own in parameters.items():
            try:
                compiled({name: own})
            except Unenforceable as error:
                parameters[name] = Parameters(relaxed=error.reason)
        grammar, matcher = compiled(parameters)
    for tool in toolset.callable:
        if tool.strict and tool.name in grammar.relaxed:
            raise not_strict(tool, grammar.relaxed[tool.name])
    rules = CallRules(CallPatterns(syntax, parameters), required, answer is not None, parallel)
    return matcher, matchers.tokenizer, rules, grammar.relaxed

"""The grammar of one reply, from its JSON schema and its tools."""

from llguidance import LLMatcher

from tui.decoding.constraint import CallRules, Constraint
from tui.engine.target import Target
from tui.message import parts
from tui.prompt import schema
from tui.prompt.prompt import Prompt, PromptTools
from tui.prompt.schema_rewrite import Schema, Unenforceable
from tui.prompt.tools.block_reader import CallPatterns
from tui.prompt.tools.grammar import CallGrammar, call_grammar
from tui.prompt.tools.parameters import Parameters, not_strict, parameters_of


def constraint_for(
    target: Target, prompt: Prompt, json_schema: str | None
) -> tuple[Constraint, tuple[str, ...]]:
    """The constraint, and a sentence for each schema that it doesn't enforce in full."""
    answer, notes = None, []
    if json_schema:
        answer, relaxed = schema.load(json_schema)
        notes += [f"The JSON schema is relaxed: {relaxed}."] if relaxed else []
    if prompt.tools and prompt.tools.toolset.callable:
        constraint, relaxed_tools = _for_tools(target, prompt, prompt.tools, answer)
        notes += (f"The schema of {name} is relaxed: {why}." for name, why in relaxed_tools.items())
        return constraint, tuple(notes)
    assert answer is not None
    matchers = target.matchers(frozenset())
    matcher = matchers.for_grammar(schema.grammar(answer), parts.answer(prompt.partial_reply))
    return Constraint(matcher, matchers.tokenizer), tuple(notes)


def _for_tools(
    target: Target, prompt: Prompt, tools: PromptTools, answer: Schema | None
) -> tuple[Constraint, dict[str, str]]:
    toolset, syntax = tools.toolset, tools.syntax
    required = toolset.choice == "required"
    parallel = toolset.parallel and not syntax.notation.single
    answer = None if required else answer
    written = "" if answer is None else parts.answer(prompt.partial_reply)
    matchers = target.matchers(frozenset(tag.token for tag in syntax.tags.by_name.values()))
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
    return Constraint(matcher, matchers.tokenizer, rules), grammar.relaxed

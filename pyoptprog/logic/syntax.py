"""The text of queries and rules."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import count
from typing import Any, NamedTuple

_ATOM = re.compile(r"([^(),]+)\(([^()]*)\)\s*(,|\Z)")


class Atom(NamedTuple):
    predicate: str
    variables: tuple[str, ...]


class Rule(NamedTuple):
    """`head` holds where all of `body` does, for some value of the body's other variables."""

    head: Atom
    body: list[Atom]


def parse(text: str) -> list[Atom]:
    """Read a conjunction such as `Father(x, y), Father(y, z)`."""
    if not isinstance(text, str):
        raise TypeError(f"a query is text such as 'Father(x, y), Father(y, z)', not {text!r}")
    atoms, position = [], 0
    while match := _ATOM.match(text, position):
        variables = tuple(name.strip() for name in match[2].split(","))
        for name in variables:
            if not name.isidentifier():
                raise ValueError(
                    f"{name!r} in {text!r} is not a variable's name. Name objects in `given`"
                )
        atoms.append(Atom(match[1].strip(), variables))
        if not match[3]:
            return atoms
        position = match.end()
    raise ValueError(
        f"cannot read {text!r} from character {position + 1}: write atoms separated by commas, "
        "such as 'Father(x, y), Father(y, z)'"
    )


def parse_rule(head: str, body: str) -> Rule:
    heads, atoms = parse(head), parse(body)
    variables = heads[0].variables
    if len(heads) > 1 or len(set(variables)) < len(variables):
        raise ValueError(f"a rule's head is one atom with distinct variables, not {head!r}")
    for name in variables:
        if not any(name in atom.variables for atom in atoms):
            raise ValueError(f"the variable {name!r} of {head!r} does not appear in {body!r}")
    return Rule(heads[0], atoms)


def expand(atoms: list[Atom], arities: Mapping[str, int], rules: Mapping[str, Rule]) -> list[Atom]:
    """Replace rules by their bodies until only learned predicates remain, each atom once."""
    uses = count()

    def visit(atom: Atom, callers: tuple[str, ...]) -> Iterator[Atom]:
        name = atom.predicate
        if name in callers:
            raise ValueError(f"a rule cannot use itself: {' uses '.join((*callers, name))}")
        if name not in arities and name not in rules:
            raise unknown("predicate", name, [*arities, *rules])
        arity = arities[name] if name in arities else len(rules[name].head.variables)
        if len(atom.variables) != arity:
            raise ValueError(f"{name} takes {arity} arguments, not {len(atom.variables)}")
        if name in arities:
            yield atom
            return
        head, body = rules[name]
        passed = dict(zip(head.variables, atom.variables, strict=True))
        use = next(uses)
        for predicate, variables in body:
            # No variable that a user writes has a dot, so a rule's own cannot clash with one.
            renamed = tuple(passed.get(variable, f"{variable}.{use}") for variable in variables)
            yield from visit(Atom(predicate, renamed), (*callers, name))

    return list(dict.fromkeys(learned for atom in atoms for learned in visit(atom, ())))


def unknown(kind: str, name: Any, known: list[Any]) -> ValueError:
    by_text = {str(candidate): candidate for candidate in known}
    if close := get_close_matches(str(name), by_text, n=1):
        return ValueError(f"unknown {kind} {name!r}: did you mean {by_text[close[0]]!r}?")
    listed = ", ".join(map(repr, known[:5])) + (", ..." if len(known) > 5 else "")
    return ValueError(f"unknown {kind} {name!r}: the known ones are {listed}")

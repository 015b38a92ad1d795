"""The template language, against Jinja as transformers sets it up."""

import itertools

import pytest
from text_support import results, run_probe
from transformers.utils.chat_template_utils import _compile_jinja_template

VARIABLES = {
    "s": "  Héllo, wörld\u3000\n",
    "xs": [3, 1, 2],
    "words": ["b", "A", "a", "C"],
    "d": {"z": 1, "a": [1.0, None, True, 1e-7, 1e22], "é": {"q": 'it\'s "x"\n\x01\x7f\xa0🙂'}},
    "people": [{"name": "bo", "age": 30, "pet": {"kind": "cat"}}, {"name": "Al", "age": 4}],
    "nothing": None,
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 6 / 3, 2 ** 3 ** 2, 2 ** -1, -2 ** 2
7.5 // 2, -7.5 % 2, 1e3, 1.5e-9, 1_000, 0.1 + 0.2, true + 1, 1 ~ 2 * 3, - xs[0] | abs
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' <= 'b', [1, 2] < [1, 3], [1] == (1,), d == d, xs != [3, 1, 2]
0 or 'x', '' and 1, not 1 == 2, not xs, nothing or missing, 1 if 0 else 2 if 0 else 3, ('a' if 0)
'ö' in s, 4 not in xs, 'z' in d, 1 in missing, missing == missing, missing == none
'a' 'b' "c", '\n\t\x41\u00e9\101\q\\', "it's", '}}', '%}', {'a': {'b': {}}}, (), (1,), [1,]
'ab' * 2, 2 * [0], 'x' * -1, xs + [4], (1, 2) + (3,), {1: 'a', 2: 'b'}[2]
'%s is %d%% %r' % ('a', 5, 'b'), '%s' % xs, '%s!' | format(1), '{} {{{}}}'.format(1, 'a')
'{1}{0}{k}'.format('a', 'b', k=2)
s[3], s[-2], s[99], s[2:7], s[::-1], s[-4:], s[5:2], s[1:9:3], xs[::-2], xs[-9:9], xs[2:0:-1], xs.0
d, d.z, d['a'][0], d.missing, nothing.x, people[0].pet.kind, xs[nothing], s.missing
d.get('z'), d.get('y'), d.get('y', 5), d.keys() | list, d.values() | list, d.items() | list
{'items': 1}['items'], {'items': 1}.items is callable, d['items'] is defined, xs.index(1)
s.strip(), s.lstrip(), s.rstrip(), s.strip(' Hé\n'), s.upper(), s.lower(), s.title(), 'ß'.upper()
s.split(), s.split('l'), s.split('l', 1), s.rsplit('l', 1), s.split(none, 1), s.rsplit(none, 1)
''.split(), ''.split(','), 'a\r\nb\n\nc\n'.splitlines(), 'aaa'.rsplit('aa'), '-'.join(words)
s.startswith('  H'), s.endswith(('x', '\n')), s.find('w'), s.rfind('l'), s.find('#'), s.count('l')
s.replace('l', 'L'), s.replace('l', '', 2), 'abc'.removeprefix('a'), 'abc'.removesuffix('bc')
'12'.isdigit(), ''.isdigit(), ' '.isspace(), 'aB c'.capitalize(), "it's a-b" | title, xs.count(1)
s | trim, s | length, s | upper, 5 | string, nothing | string, missing | string, missing | length
missing | default('x'), nothing | default('x'), '' | d('x', true), missing | default, nothing | trim
'4' | int, ' 4.7 ' | int, 'x' | int(9), 2.9 | int, '1.5' | float, 'x' | float, nothing | int
2.5 | round, 2.675 | round(2), 2.11 | round(1, 'ceil'), 3 | round, -2.5 | abs, 11 | replace(1, 2)
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true)
('<a href="x">&' | e) ~ '', ('<' + ('>' | safe)) ~ '', '<' ~ ('>' | safe)
d | tojson, d | tojson(indent=2), d | tojson(ensure_ascii=true, sort_keys=true), {1: []} | tojson
d | tojson(separators=(',', ':')), [{}, []] | tojson(indent=0), xs | tojson(indent='\t')
xs | first, xs | last, [] | first, s | last, xs | sum, xs | min, xs | max, xs | reverse | list
words | sort, words | sort(true), words | sort(case_sensitive=true), words | unique | list
people | sort(attribute='age'), people | max(attribute='age'), people | sum('age'), 'ab' | list
xs | join, xs | join(', '), people | join('/', 'name'), d | dictsort, d | items | list, d | list
people[:1] | map(attribute='pet.kind') | list, words | map('upper') | list
people | map(attribute='pet', default='-') | list, words | map('replace', 'a', 'x') | join
xs | select('odd') | list, xs | reject('>', 1) | list, [0, 1, ''] | select | list, s | reverse
people | selectattr('pet') | list, people | rejectattr('name', 'in', ['bo']) | list
people | selectattr('pet', 'undefined') | first, 1 if [] | select else 2, nothing | select | list
missing is defined, nothing is none, 1 is number, true is number, true is integer, 1 is true
s is string, d is mapping, s is iterable, nothing is iterable, d is sequence, missing is iterable
4 is divisibleby 2, 4 is not even, 1 is eq(1), 1 is in xs, false is sameas false, 0 is sameas false
'a' is lower, 'a' is upper, 1.0 is float, false is boolean, range is callable, strftime_now('%%')
range(*[1, 3]) | list, dict(a=1, **{'b': 2}), xs | join(*['-']), 'ab'.split(**{'sep': 'a'})
range(3) | list, range(5, 0, -2) | list, dict(a=1), dict({'a': 1}, b=2), dict([('a', 1)])
"""

TEMPLATES = [
    "{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2) }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ loop.index }}/{{ loop.length }} {% else %}none{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for c in 'aé' %}{{ c }},{% endfor %}",
    "{% for x in xs %}{% break %}{% else %}b{% endfor %}",
    "{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 4 %}{% break %}{% endif %}"
    "{{ x }}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}{% endfor %}{% for a, (b, c) in [(1, (2, 3))] %}{{ c }}"
    "{% endfor %}{% set p, q = 1, 2 %}{{ q }}",
    "{% set n = 0 %}{% for x in xs %}{{ n }}{% set n = n + x %}{{ n }}{% endfor %}{{ n }}{{ x }}",
    "{% if true %}{% set n = 1 %}{% endif %}{{ n }}{% set xs = xs[1:] %}{{ xs }}",
    "{% set ns = namespace(n=0) %}{% for x in xs %}{% set ns.n = ns.n + x %}{% endfor %}{{ ns.n }}"
    "{% set ns.me = ns %}{{ ns.me.me['n'] }}{{ ns.other is defined }}",
    "{% macro f(a, b=a * 2, c=none) %}{{ a, b, c, late }}{% endmacro %}{% set late = 1 %}"
    "{{ f(1) }}{{ f(1, c=3) }}{{ f(b=1) | upper }}{{ f(1, missing) }}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ n }}{% endif %}{% endmacro %}{{ f(40) }}",
    "{% macro f() %}[{{ x }}]{% endmacro %}{% for x in xs %}{{ f() }}{% endfor %}",
    "{% set t %} a{{ 1 }} {% endset %}[{{ t }}]{% set u | trim | upper %} b {% endset %}[{{ u }}]",
    "{% filter upper | trim %} a{{ s }}{% endfilter %}{% with a = 1, b = 2 %}{{ a }}{% endwith %}",
    "{% for x in xs %}{% generation %}{{ x }}{% endgeneration %}{% endfor %}",
    "a\n  {% raw %}\n {{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "a\r\nb\rc{{ 'd\r\ne' }}\n\n",
    "{ { {{ 1 }} } }} %} {",
    "\ufeff{{ 1 }}",
    "",
]


def request(source, variables=VARIABLES):
    return {"operation": "render", "template": source, "variables": variables}


def check(build_dir, sources):
    found = results(build_dir, None, [request(source) for source in sources])
    for source, (text, _) in zip(sources, found, strict=True):
        assert text == _compile_jinja_template(source).render(VARIABLES), source


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_expression(build_dir, expression):
    check(build_dir, ["{{ " + expression + " }}"])


@pytest.mark.parametrize("source", TEMPLATES)
def test_statements(build_dir, source):
    check(build_dir, [source])


def test_white_space_control(build_dir):
    tags = [
        f"{{{kind}{left} {body} {right}{closer}}}"
        for kind, body, closer in [("%", "set a = 1", "%"), ("#", "note", "#"), ("{", "1", "}")]
        for left, right in itertools.product(["", "-", "+"], repeat=2)
        if (kind, right) != ("{", "+")
    ]
    gaps = ["", " \t", "\n", " \n\n \xa0", "x "]
    cases = itertools.product(gaps, tags, gaps)
    check(build_dir, [before + tag + after + tag + after for before, tag, after in cases])


@pytest.mark.parametrize(
    ("source", "marked"),
    [
        ("<{{ u }}>", [" a,b "]),
        ("{{ '<' + u | trim + '>' ~ u[1:2] }}", ["a,b", "a"]),
        ("{{ ('<' + u + '>')[::-1] | upper }}", [" B,A "]),
        ("{{ ('<' + u).split(',') | join('|') }}", [" a", "b "]),
        ("{{ u.replace(',', '|') }}{{ '<x>' | replace('x', u) }}", [" a", "b ", " a,b "]),
        ("{{ {u: [u + '!']} | tojson }} {{ [u] }}", [" a,b "] * 3),
        ("{{ '<%s>' % u }}{{ '<{}>'.format(u) }}", [" a,b "] * 2),
        (
            "{% macro f(x) %}<{{ x }}>{% endmacro %}{% set t %}{{ f(u) }}{% endset %}{{ t }}",
            [" a,b "],
        ),
        ("{% for c in u %}{{ c }}{% endfor %}", [" a,b "]),
    ],
)
def test_marks_follow_the_request(build_dir, source, marked):
    assert results(build_dir, None, [request(source, {"u": " a,b "})])[0][1] == marked


def repeated(statement, start, times=999):
    return (
        f"{{% set ns = namespace(v={start}) %}}{{% for i in range({times}) %}}"
        f"{{% set ns.v = {statement} %}}{{% endfor %}}"
    )


ERRORS = {
    "line 2: 'missing' is undefined": "\n{{ missing.x }}",
    "line 3: no 1": "{% if 1 %}\n\n{{ raise_exception('no ' ~ 1) }}{% endif %}",
    "expected a string, found none": "{{ 'a' + nothing }}",
    "division by zero": "{{ 1 % 0 }}",
    "cannot unpack 3 values": "{% set a, b = xs %}",
    "expected 'endif', found the end": "{% if 1 %}",
    "line 2: expected an expression, found '}}'": "\n{{ 1 + }}",
    "a string is not closed": "{{ 'a\\",
    "a comment is not closed": "{#",
    "a tag has no '%}'": "{% if",
    "tag 'include'": "{% include 'x' %}",
    "tag 'break'": "{% for x in xs %}{% macro f() %}{% break %}{% endmacro %}{% endfor %}",
    "filter 'wordwrap'": "{{ s | wordwrap }}",
    "test 'prime'": "{{ 1 is prime }}",
    "method 'append'": "{{ xs.append(1) }}",
    "past 64 bits": "{{ 2 ** 64 }}",
    "range is longer": "{{ range(10 ** 9) }}",
    "text grows past": repeated("ns.v + ns.v", "'a'"),
    "grows past": "{% set a = 'a' * 9999 %}{{ a.replace('a', a) }}",
    "steps": "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
    "000 steps": repeated("[ns.v, ns.v]", "0", times=60) + "{{ ns.v }}",
    "value nests deeper": repeated("[ns.v.count]", "[]"),
    "deeper than the limit of 1000": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "deeper than the limit of 128": "{{ " + "(" * 100_000 + " }}",
    "nesting is deeper": "{% if 1 %}" * 10_000,
    "levels": "{{ 1" + " + 1" * 100_000 + " }}",
}


@pytest.mark.parametrize("message", ERRORS)
def test_error(build_dir, message):
    assert message in run_probe(build_dir, None, [request(ERRORS[message])])[0]["error"]


def test_damaged_templates_never_crash(build_dir):
    sources = [*TEMPLATES, *("{{ " + line + " }}" for line in EXPRESSIONS.splitlines())]
    cut = [source[:i] + source[i + 3 :] for source in sources for i in range(0, len(source), 2)]
    assert len(run_probe(build_dir, None, [request(source) for source in cut])) == len(cut)

import pytest

from pipeline.envs.calls import FunctionCall, parse_call


@pytest.mark.parametrize(
    "text",
    [
        "ls(a=print(1))",
        "ls(a=1 + 1)",
        "ls(a=name)",
        "ls(*[1])",
        "ls(**{'a': 1})",
        "ls(a=1, a=2)",
        "ls(a={1, 2})",
        "ls(a={[]: 1})",
        "ls(a=f'{1}')",
        "ls(); ls()",
        "ls()()",
        "os.getcwd()",
        "ls",
        "ls(\0)",
        pytest.param("ls(" + "[" * 500 + "]" * 500 + ")", id="deep"),
        pytest.param("ls(0x" + "f" * 5000 + ")", id="huge"),
    ],
)
def test_parse_call_rejects_all_but_a_name_with_literal_arguments(text):
    assert parse_call(text) is None


def test_parse_call_preserves_argument_values():
    expected = FunctionCall("f", ["a(b)"], {"n": -1.5, "to": [None, {"k": True}]})
    assert parse_call(""" f("a(b)", n=-1.5, to=[None, {'k': True}]) """) == expected

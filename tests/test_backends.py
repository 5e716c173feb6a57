import pytest

from harness.errors import UsageError
from harness.scenarios.backends import _inductor_options


def test_an_options_file_reaches_the_compiler(tmp_path):
    path = tmp_path / "options.json"
    path.write_text('{"epilogue_fusion": false}\r\n', encoding="utf-8-sig")
    assert _inductor_options("cpu", path)["epilogue_fusion"] is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not valid JSON"),
        ("[]", "not an object"),
        ('{"epilog_fusion": false}', "Did you mean 'epilogue_fusion'"),
        ('{"epilogue_fusion": "no"}', "Correct that value"),
    ],
)
def test_a_bad_options_file_gets_a_clear_error(tmp_path, text, message):
    path = tmp_path / "options.json"
    path.write_text(text)
    with pytest.raises(UsageError, match=message):
        _inductor_options("cpu", path)

import pytest

from watchtrain.common.redaction import mask_command, mask_text


@pytest.mark.parametrize(
    "words",
    [
        ["--token", "SECRET"],
        ["--hf-token=SECRET"],
        ["--wandb_api_key", "SECRET"],
        ["--PASSWORD", "SECRET"],
        ["--aws-secret-access-key", "SECRET"],
        ["logger.api_key=SECRET"],
        ["--accessKey", "SECRET"],
        ["--db-pass", "SECRET"],
        ["--db", "postgresql://me:SECRET@db/runs"],
        ["https://me:SECRET@example.org/data?signature=SECRET"],
        ["https://hooks.example.org/services/SECRET"],
        ["hf_SECRETSECRETSECRETSECRET"],
        ['{"api_key": "SECRET"}'],
    ],
)
def test_secrets_on_the_command_line_are_masked(words):
    assert "SECRET" not in " ".join(mask_command(["train.py", *words]))


def test_ordinary_arguments_are_kept():
    words = (
        "train.py",
        "--lr",
        "3e-4",
        "--max-tokens",
        "512",
        "--tokenizer",
        "gpt2",
        "--data",
        "s3://bucket/x",
    )
    assert mask_command(words) == words


def test_error_messages_lose_secrets_that_have_no_quotes():
    said = mask_text("401: api_key=9f3SECRET and Authorization: Token SECRET77 were refused")
    assert said == "401: api_key=*** and Authorization: Token *** were refused"
    assert (
        mask_text("max(runs, key=score_at_5, token=args.token)")
        == "max(runs, key=score_at_5, token=args.token)"
    )


def test_source_lines_keep_their_shape():
    assert mask_text('wandb.login(key="abc")') == 'wandb.login(key="***")'
    assert mask_text('start(notify="tgram://abc/def")') == 'start(notify="***")'
    assert mask_text("history['loss'].append(tokens)") == "history['loss'].append(tokens)"

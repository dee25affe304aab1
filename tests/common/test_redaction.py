"""Every secret here is made up."""

import random
import shlex
import string
import sys

import pytest

from watchtrain.common.redaction import mask_code, mask_command, mask_text

# Plain letters, so that only the place where it stands can give it away.
WORD = "swordfish"

SECRET_ARGUMENTS = """
--token §
--hf-token=§
--wandb_api_key §
--PASSWORD §
--aws-secret-access-key §
--api_keys first §
--opts WANDB.KEY §
logger.api_key=§
+db.password='a §'
--accessKey §
--db-pass §
--API_KEY_2 §
--wandbKey §
--stripe_key §4711x9
--db postgresql://me:§@db/runs
--db postgresql://me:a/b@§@db/runs
--data https://example.org/data.tar?signature=§
--to https://hooks.example.org/services/§
--settings '{"api_key": "§"}'
--header 'Authorization: Bearer §'
--then 'upload --token §'
"""
ORDINARY_ARGUMENTS = """
--text_key caption --max_token 512 --max-tokens 512 --tokenizer gpt2 --lr 3e-4
--pad_token <pad> --mask_token [MASK] --use_auth_token True --token_file /home/me/token.txt
--data oss://bucket/x s3://bucket/shards/train-000123.tar --init tcp://10.0.0.1:29500
--weights https://host/bottleneck.pt --revision 9fceb02d0ae598e95dc970b74767f19372d61af8
--name 2026-01-02_resnet50_lr3e-4_bs256 --shape 32x3x224x224x16x1 model.key=layer1.0.weight
"""
SECRET_MESSAGES = """
Max retries exceeded with url: /x?X-Amz-Signature=§ (Caused by Timeout)
Max retries exceeded with url: /services/T000/B000/§
Max retries exceeded with url: /bot123456:§/sendMessage
404 for https://api.telegram.org/bot123456:§/sendMessage
cannot reach hooks.slack.com/services/T000/B000/§
Command 'upload --token §' returned non-zero exit status 1.
Command '['upload', '--token', '§']' returned non-zero exit status 1.
refused: auth=("me", "§")
host=db password=§ user=me
AccountName=me;AccountKey=§;EndpointSuffix=core
{'API_KEY_2': '§'}
wandbKey: §
Authorization: Token §
cannot connect to me:§@db:5432
the password '§' is wrong
invalid token §42
Invalid header value b'Bearer §'
the API key was refused, it is 1a2b3c§4d5e
no access for glpat-§§1
no access for AIza§§
"""
ORDINARY_MESSAGES = """
unexpected key=fc.bias
KeyError: 'label'
Missing key(s) in state_dict: "layer1.0.conv1.weight", "fc.bias".
mat1 and mat2 shapes cannot be multiplied (64x1024 and 512x10)
No such file: '/scratch/me/runs/20260102T120000Z/epoch=3-step=12000.ckpt'
No such file: 'mlruns/0/5f2b7c1d9e8a4b3c8d7e6f5a4b3c2d1e/artifacts/model.pt'
commit 9fceb02d0ae598e95dc970b74767f19372d61af8 is not 9fceb02
'Wav2Vec2ForCTC' object has no attribute 'hf_hub_download_with_retry'
Function 'ScaledDotProductFlashAttentionBackward0' returned nan in the backward pass: see above
password authentication failed for user "me"
See https://pytorch.org/docs/stable/notes/cuda.html#environment-variables
404 for http://localhost:8000/v1/chat/completions
<Net object at 0x7f3a2b1c9d80> has pad_token_id=50256
"""
SECRET_CODE = '''
API_KEY: str = "§"
API_KEY    = "§"
API_KEY_2 = """§"""
TOKEN = """§
parser.add_argument("--wandb-key", default="§")
requests.get(url, auth=("me", "§"))
wandb.login(key="§")
ftp.login("me", "§")
os.environ["HF_TOKEN"] = "§"
os.environ.setdefault("HF_TOKEN", "§")
settings = {"password": "§"}
start(notify="tgram://§/def")
os.system(f"upload --token § {path}")
client = Client("§#2024!")
train()  # the password is §
'''
ORDINARY_CODE = """
rearrange(key, "b n d -> b d n")
token = rearrange(token, "b n d -> b d n")
x = batch["image"].to("cuda:0")
history['loss'].append(tokens)
max(runs, key=score_at_5, token=args.token)
for token in text.split(" "):
Resize(key="image", mode="bilinear")
torch.save(state, f"{folder}/epoch_{epoch:03d}.pt")
raise RuntimeError("the end # of it")
"""


def each(lines):
    return pytest.mark.parametrize("text", lines.replace("§", WORD).strip().splitlines())


@each(SECRET_ARGUMENTS)
def test_a_command_loses_its_secrets(text):
    assert WORD not in " ".join(mask_command(["train.py", *shlex.split(text)]))


@each(ORDINARY_ARGUMENTS)
def test_ordinary_arguments_are_kept(text):
    words = ("train.py", *shlex.split(text))
    assert mask_command(words) == words


@each(SECRET_MESSAGES)
def test_a_message_loses_its_secrets(text):
    masked = mask_text(text)
    assert WORD not in masked
    assert mask_text(masked) == masked


@each(ORDINARY_MESSAGES)
def test_ordinary_messages_are_kept(text):
    assert mask_text(text) == text


@each(SECRET_CODE)
def test_a_source_line_loses_its_secrets(text):
    assert WORD not in mask_code(text)


@each(ORDINARY_CODE)
def test_ordinary_source_lines_are_kept(text):
    assert mask_code(text) == text


def test_what_is_masked_keeps_its_shape():
    assert mask_code('os.environ["HF_TOKEN"] = "abc"  # mine') == 'os.environ["HF_TOKEN"] = "***"'
    assert mask_text("GET https://me:x@host/a.tar?sig=y failed") == "GET https://***@host/a.tar?*** failed"


def test_a_value_under_a_secrets_name_is_masked_wherever_it_turns_up(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", WORD)
    monkeypatch.setenv("PWD", "/home/me")
    monkeypatch.setattr(sys, "argv", ["train.py", "--token", "marlin"])
    assert mask_text(f"{WORD} and marlin are not in /home/me") == "*** and *** are not in /home/me"
    assert mask_code(f'Client("{WORD}")') == 'Client("***")'


@pytest.mark.parametrize(
    "alphabet",
    [string.ascii_letters + string.digits + extra for extra in ("", "-_", "+/")]
    + [string.ascii_lowercase + string.digits, "0123456789abcdef"],
)
def test_random_keys_are_masked_with_no_name_to_go_by(alphabet):
    chance = random.Random(0)
    keys = ["".join(chance.choices(alphabet, k=32)) for _ in range(1000)]
    assert sum(key in mask_text(f"refused {key}") for key in keys) < 40


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "unit", ["a", "a.", "key=", "key ", '"', "\\", "a://", "a:", "?a", "token=(", "a/", "1x"]
)
def test_hostile_text_is_cut_short(unit):
    text = unit * 2_000_000
    assert len(mask_text(text)) < 50_000
    assert len(mask_code(text)) < 5000
    assert len(mask_command([text])[0]) < 5000

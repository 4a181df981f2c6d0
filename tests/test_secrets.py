"""What counts as a secret, and that no form of a report holds one."""

import json
import pickle
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchfit
from batchfit import Report, Spec, SpecError
from batchfit._records.fingerprint import question_key, workload_id
from batchfit._render.tables import report_markdown, trials_csv
from batchfit._reports.files import read_report
from batchfit._secrets import arguments, sealing
from batchfit._secrets.finding import MASK
from batchfit._secrets.output import Redactor
from batchfit._tuning import kept_secrets
from secret_jobs import ARGV, NEW_ARGV, TOKEN, leaking_files, leaks, script_job
from support import REPOSITORY

STORED = REPOSITORY / "tests/second_release/stored"
RANDOM = "a1B2c3D4e5F6g7H8i9J0k1L2"
# The secrets are in «».
WITH_SECRETS = [
    "--hf_token «abc» --epochs 3",
    "--hub-token=«abc» --token «abcd» --hfToken «abc» -password «abc»",
    "--api-key=«k» --apikey «k» --APIKey «k» --wandb-key «k» --aws_secret_access_key «/a+b»",
    "wandb.api_key=«abc» +logger.comet.key=«abc» PGPASSWORD=«abc» WANDB.API_KEY «abc»",
    "--password «123456» --db-pass «x» --passphrase '«two words»' --password2 «-x9»",
    "--secret «abc» --client_secret «abc» --auth «me:abc» --pwd «abc» --token-value «abc»",
    f"--my-service-token «longenough» --key «{RANDOM}» --use_auth_token «{RANDOM}»",
    """--config '{"lr": 0.1, "wandb": {"api_key": "«a b»"}, "bs": {batch_size}}'""",
    """--config "{'password': '«a,b»', 'token': None}" --set a=1,token=«abc»,b=2""",
    r"""--json '{"inner": "{\"secret\": \"«abc»\"}"}'""",
    "--extra '--lr 1 --password «abc» --token --fast'",
    "--db postgresql://user:«p@ss/w»@db.invalid:5432/x redis://:«abc»@localhost",
    "--repo https://x-access-token:«abc»@git.invalid/a/b --urls=ftp://a:«b»@c,ftp://d:«e»@f",
    f"--repo https://«{RANDOM}»@git.invalid/a/b 'u:«abc»@tcp(db:3306)/x'",
    "--data 'https://s3.invalid/a?X-Amz-Credential=«a%2Fb»&X-Amz-Date=1&X-Amz-Signature=«0f»'",
    "--data 'https://blob.invalid/a?sv=2022&sig=«a%3D»' https://api.invalid/?key=«abc»",
    "-H 'Authorization: «Bearer abc»' '--header=Authorization: Bearer «abc»' -H 'X-Api-Key: «a»'",
    "--odbc 'Server=db;Uid=me;Pwd=«a,b&c»;Database=x' 'host=db password=«abc» user=me'",
    "--azure 'AccountName=me;AccountKey=«a/b+c==»;EndpointSuffix=invalid'",
    f"--a «hf_{RANDOM}» --b=«sk-proj-{RANDOM}» «ghp_{RANDOM}» --c «AKIA{'A2' * 8}»",
    f"--jwt-like «eyJ{RANDOM}.{RANDOM}.{RANDOM}» --notify https://hooks.slack.com/services/«T/B/{RANDOM}»",
    "--password «correct-horse-battery» --note 'it is «correct-horse-battery»'",
]
WITHOUT = [
    "--tokenizer bert-base-uncased --tokenizer_name=gpt2 --max-tokens 512 --max_new_token 64",
    "--pad-token '<pad>' --eos_token '</s>' --mask_token=[MASK] --image-token IMG_CONTEXT_1",
    "--placeholder_token '<cat-toy>' --initializer_token sculpture --token '<s>' --token 512",
    "--key-dim 64 --key image --label-key fine_label --sort-key length --monitor_key val/loss",
    f"--cache-key {RANDOM} --s3-key runs/{RANDOM}.tar --revision {'0a' * 20}",
    "--token-file /run/token --password-file p --api-key-env KEY --secret-name prod",
    "--credentials gcp.json --private-key ~/.ssh/id.pem --pwd /home/me",
    "--use_auth_token --epochs 3 --use_auth_token True --token=None --no-auth data/train",
    "--token --lr 0.1 --password '' --auth false --ask-password train.csv",
    "--num-pass 2 --forward-pass full --bypass attention --pass 2 --pw 2.5 --sig 0.1 --author me",
    "'hub.token=${oc.env:HF_TOKEN}' --api-key '$KEY' 'db=mysql://u:${oc.env:PW}@h' --token {dtype}",
    "--url http://localhost:8080/a@b git@git.invalid:a/b abfs://box@account/x ssh://me@host:22",
    "--model hf_bert --run sk-learn-baseline-number-two --image torch:2@sha256:0a --sep '***'",
    """--config '{"pad_token": "<pad>", "max_tokens": 5, "auth": {"user": "me"}, "key": "x"}'""",
]


@pytest.mark.parametrize("marked", WITH_SECRETS)
def test_a_secret_is_masked_and_can_be_put_back(marked):
    argv = shlex.split(marked.replace("«", "").replace("»", ""))
    parts = marked.replace("»", "«").split("«")
    expected = shlex.split(MASK.join(parts[::2]))
    assert arguments.mask_arguments(argv) == expected == arguments.mask_arguments(expected)
    assert arguments.restore_arguments(expected, argv) == argv
    command, masked = (f"cd '/a b' && python t.py {shlex.join(own)}" for own in (argv, expected))
    assert arguments.mask_command(command) == masked
    assert arguments.restore_command(masked, argv) == command


@pytest.mark.parametrize("line", WITHOUT)
def test_an_innocent_argument_is_left_alone(line):
    assert arguments.mask_arguments(argv := shlex.split(line)) == argv


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=6).filter(lambda text: text[0] not in "-{$" and text.isprintable()))
def test_any_password_survives_the_round_trip_and_is_masked_in_output(password):
    argv = ["--password", password, "--lr", "1"]
    command = shlex.join(["python", "train.py", *argv])
    masked = arguments.mask_command(command)
    assert masked == f"python train.py --password {MASK} --lr 1"
    assert arguments.restore_command(masked, argv) == command
    assert Redactor(argv).text(json.dumps({"password": password})).count(MASK) >= 1


def test_a_secret_does_not_follow_an_edit_to_another_flag_or_host():
    edited = ["--name", MASK, f"--db=postgresql://u:{MASK}@other.invalid/x", "--hub-token", MASK]
    assert arguments.restore_arguments(edited, ARGV) == [*edited[:-1], TOKEN]


@pytest.mark.parametrize(
    ("secret", "printed"),
    [
        ("train", "['t.py', '--password', '«»'] Namespace(password='«»', mode='train') training"),
        ("train", '{"password": "«»"}\npassword \x1b[32m«»\x1b[0m\nmysql://u:«»@h\ncd train'),
        ("16", "password=«», batch size 16, 16.5 samples/s, password 16.5, 2016"),
        ("hunter2", "logging in with «». hunter22 is another"),
        ("postgres", "postgresql://postgres:«»@db as postgres"),
        (TOKEN, "x«»y, and again\n«»"),
    ],
)
def test_output_loses_the_secret_and_nothing_else(secret, printed):
    redactor = Redactor(["--user", "postgres", "--password", secret])
    masked = printed.replace("«»", MASK)
    assert redactor.text(printed.replace("«»", secret)) == masked == redactor.text(masked)


def test_a_secret_that_was_escaped_cut_or_wrapped_is_masked_too():
    odd = 'it\'s\\a "pass"/wörd'
    redactor = Redactor([*ARGV, "--password", odd])
    for printed in (repr(odd), json.dumps(odd), shlex.quote(odd)):
        assert redactor.text(printed)[1:-1] == MASK
    assert redactor.text(f"{TOKEN[:13]}\n{TOKEN[13:]}") == f"{MASK}\n{MASK}"
    assert redactor.text(f"{'x' * 292}{TOKEN[:8]}\nhf_") == f"{'x' * 292}{MASK}\nhf_"


def test_output_that_arrives_in_pieces_never_shows_a_part_of_a_secret():
    redactor, output = Redactor(ARGV), f"argv: {ARGV}\n"
    whole = redactor.text(output)
    assert leaks(whole) == []
    assert all(whole.startswith(redactor.unfinished(output[:n])) for n in range(len(output)))
    assert redactor.unfinished(output) == whole


@pytest.mark.parametrize("name", ["script", "crashed"])
def test_a_report_file_with_secrets_in_it_is_masked_in_every_form(name):
    written = (file := STORED / f"report_{name}.json").read_text()
    report = read_report(file)
    forms = [report.model_dump_json(), repr(dict(report)), str(report), report.to_html()]
    forms += [report_markdown(report), trials_csv(report.spec, report.trials)]
    assert (len(leaks(written)), leaks("".join(forms))) == (2, [])
    assert report.spec.model.argv[:2] == ["--hub-token", MASK]
    assert len(report.trials) == len(json.loads(written)["trials"])
    assert report.fingerprint is None or report.fingerprint not in written
    assert Spec.load(report.spec).model.argv[:3] == ARGV


def test_the_caller_gets_a_command_that_runs_and_its_dumps_stay_masked():
    masked = Report.model_validate_json(
        read_report(STORED / "report_script.json").model_dump_json()
    )
    assert f"in place of {MASK}" in str(masked)
    own = pickle.loads(pickle.dumps(masked._with_secrets(NEW_ARGV)))
    assert shlex.join(NEW_ARGV) in own.recommendation.command
    assert own.recommendation.command in str(own)
    assert own.model_dump() == masked.model_dump()
    assert leaks(own.to_html() + own._repr_html_() + report_markdown(own) + repr(own)) == []


def test_a_diff_names_the_argument_that_changed_without_the_secrets():
    data = json.loads((STORED / "report_script.json").read_text())
    before = Report.model_validate(data)
    data["spec"]["model"]["argv"] = ["--fast", *NEW_ARGV]
    found = batchfit.diff(before, Report.model_validate(data))
    assert "--fast" in found.to_markdown()
    assert leaks(f"{found}{found.to_markdown()}{found.model_dump_json()}") == []


def test_another_token_is_the_same_question_and_another_host_is_not(tmp_path):
    device = read_report(STORED / "report_script.json").environment.devices[0]
    elsewhere = [word.replace("db.invalid", "other.invalid") for word in ARGV]
    specs = [Spec.load(script_job(tmp_path, argv=argv)) for argv in (ARGV, NEW_ARGV, elsewhere)]
    first, rotated, other = (
        (question_key(spec, device), workload_id(spec, None)) for spec in specs
    )
    assert (first == rotated, set(first) & set(other)) == (True, set())


def test_an_error_does_not_quote_a_command_line_with_its_secrets():
    for source in (f"script:train.py {shlex.join(ARGV)}", "script:-m train --password tr0ub4dor"):
        with pytest.raises(SpecError, match="argv") as caught:
            Spec.load({"model": source})
        assert leaks(repr(caught.value)) == []


def test_a_mask_is_never_given_to_the_script(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHFIT_HOME", str(tmp_path / "home"))
    spec = Spec.load(script_job(tmp_path / "project"))
    with pytest.raises(SpecError, match=r"model\.argv: .*write the value in its place"):
        batchfit.tune(spec._masked().model_dump())
    (file := tmp_path / "r.json").write_text(Report._of_failure(spec, "x", "y").model_dump_json())
    with pytest.raises(SpecError, match="--resume FILE -- ARGS"):
        batchfit.tune(resume=file)


def test_kept_secrets_are_encrypted_private_and_for_one_script_only(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHFIT_HOME", str(home := tmp_path / "home"))
    spec = Spec.load(script_job(tmp_path / "project"))
    with ThreadPoolExecutor(4) as pool:
        assert list(map(sealing.unseal, list(pool.map(sealing.seal, [ARGV] * 4)))) == [ARGV] * 4
    kept_secrets.keep(spec)
    assert (kept_secrets.recall(spec._masked()), leaking_files(home)) == (ARGV, [])
    assert {path.stat().st_mode & 0o077 for path in (home, *home.rglob("*"))} == {0}
    for key, value in (("model.source", "script:other.py"), ("model.argv", [*ARGV, "--debug"])):
        assert kept_secrets.recall(Spec.load(spec, {key: value})) == []
    (home / sealing.KEY_FILE).write_text("another key")
    assert kept_secrets.recall(spec) == []


def test_the_next_job_masks_a_report_that_a_release_kept_and_it_can_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHFIT_HOME", str(tmp_path))
    (folder := tmp_path / "reports").mkdir()
    (folder / "broken.json").write_text("[")
    shutil.copy(STORED / "report_script.json", file := folder / "kept.json")
    before, age = read_report(file), file.stat().st_mtime_ns
    kept_secrets.keep(Spec.load("torchvision:resnet18"))
    assert (leaking_files(tmp_path), file.stat().st_mtime_ns) == ([], age)
    assert (after := read_report(file)).model_dump() == before.model_dump()
    assert kept_secrets.recall(after.spec)[:3] == ARGV


_WITHOUT_CRYPTOGRAPHY = """
import json, sys
import batchfit
plain, secret = json.loads(sys.argv[1])
assert batchfit.tune(plain).status == "succeeded"
assert "cryptography" not in sys.modules
sys.modules["cryptography"] = None
print(batchfit.tune(secret).error.message)
"""


@pytest.mark.long
def test_tuning_does_not_need_the_cryptography_package(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHFIT_HOME", str(tmp_path / "home"))
    secret = script_job(tmp_path, "--crash", "1")
    (tmp_path / "plain.py").write_text(
        (tmp_path / "train.py")
        .read_text()
        .replace("parse_args()", f"parse_args({ARGV} + sys.argv[1:])")
    )
    jobs = json.dumps([secret | {"model": "script:plain.py"}, secret])
    printed = subprocess.check_output(
        [sys.executable, "-c", _WITHOUT_CRYPTOGRAPHY, jobs], text=True
    )
    assert f"cannot reach postgresql://u:{MASK}@" in printed

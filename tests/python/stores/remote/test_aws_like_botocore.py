"""Gives botocore and tensorlith the same configurations, and compares endpoint and identity."""

import datetime
import hashlib
import json
import os
import stat

import botocore.credentials
import botocore.exceptions
import botocore.session
import botocore.tokens
import pytest
import tensorlith as tl
from identities import LATER, instance_metadata, keys, name_the_caller, sts
from mocks import CLOSED, Reply

ARN = "arn:aws:iam::123456789012:role/"
START = "https://start.invalid/start"
EARLIER = "2001-01-01T00:00:00Z"


def pair(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = s\n"


def role(name, rest):
    return f"role_arn = {ARN}{name}\n{rest}\n"


def services(name, service):
    return f"services = {name}\n[services {name}]\n{service} =\n  endpoint_url = $other\n"


PROCESS = "credential_process = cat $home/process\n"
SIGN_ON = "sso_account_id = 123456789012\nsso_role_name = reader\n"
PORTAL = f"sso_start_url = {START}\nsso_region = eu-west-1\n"
VARIABLES = {"AWS_ACCESS_KEY_ID": "variable", "AWS_SECRET_ACCESS_KEY": "s"}
POD = {"AWS_ROLE_ARN": f"{ARN}pod", "AWS_WEB_IDENTITY_TOKEN_FILE": "$home/token"}
CONTAINER = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "$main/container"}
INSTANCE = {"AWS_EC2_METADATA_DISABLED": "false"}
P = {"AWS_PROFILE": "p"}


def session(name):
    return f"[default]\n{SIGN_ON}sso_session = {name}\n[sso-session {name}]\n{PORTAL}"


# The config file, the credentials file, variables, and the identity that S3 sees. It is at the
# server "main" unless it starts with another's name. None is a failure.
CASES = {
    "variables first": (
        f"[default]\n{pair('c')}",
        f"[default]\n{pair('k')}",
        VARIABLES,
        "variable",
    ),
    "variables before AWS_PROFILE": (f"[profile p]\n{pair('c')}", "", VARIABLES | P, "variable"),
    "half of the variables": ("[default]", "", {"AWS_ACCESS_KEY_ID": "variable"}, None),
    "older token variable": (
        "[default]",
        "",
        VARIABLES | {"AWS_SECURITY_TOKEN": "old", "AWS_SESSION_TOKEN": "new"},
        "variable old",
    ),
    "two profile variables": (
        f"[profile p]\n{pair('p')}[profile q]\n{pair('q')}",
        "",
        P | {"AWS_DEFAULT_PROFILE": "q"},
        "q",
    ),
    "missing profile": (f"[default]\n{pair('c')}", "", P, None),
    "keys before process": (f"[default]\n{PROCESS}", f"[default]\n{pair('k')}", {}, "k"),
    "process before config": (f"[default]\n{PROCESS}{pair('c')}", "", {}, "process TOKEN"),
    "files are not mixed": (
        f"[default]\n{pair('c')}aws_session_token = t",
        f"[default]\n{pair('k')}",
        {},
        "k",
    ),
    "capitals and colons": (
        "[default]\nAWS_ACCESS_KEY_ID: c\nAws_Secret_Access_Key=s:t",
        "",
        {},
        "c",
    ),
    "comments": (f"; a\n[default] # b\n  # c\n{pair('c#d')}", "", {}, "c#d"),
    "indented": ("[default]\n  aws_access_key_id=c\n  aws_secret_access_key=s", "", {}, "c"),
    "continued": (
        "[default]\ncredential_process = cat\n\n  $home/process",
        "",
        {},
        "process TOKEN",
    ),
    "nested": (f"[default]\n{pair('c')}s3 =\n  aws_access_key_id = nested", "", {}, "c"),
    "quoted name": (f'[profile  "a b"]\n{pair("c")}', "", {"AWS_PROFILE": "a b"}, "c"),
    "name without profile": (f"[p]\n{pair('c')}", "", P, None),
    "profile in the wrong file": ("[default]", f"[profile p]\n{pair('k')}", P, None),
    "later default": (f"[profile default]\n{pair('a')}[default]\n{pair('b')}", "", {}, "b"),
    "inherited": ("[default]", f"[default]\n[DEFAULT]\n{pair('k')}", {}, "k"),
    "boto's file": ("[default]", "", CONTAINER | {"BOTO_CONFIG": "$home/boto"}, "boto"),
    "container": ("[default]", "", CONTAINER | INSTANCE, "container TOKEN"),
    "instance": ("[default]", "", INSTANCE, "instance TOKEN"),
    "pod": (f"[default]\n{pair('c')}", "", POD, "pod-for-oidc TOKEN"),
    "role before pod": (
        f"[profile p]\n{role('r', 'source_profile = q')}[profile q]\n{pair('c')}",
        "",
        POD | P,
        "r-for-c TOKEN",
    ),
    "web identity in a profile": (
        f"[default]\n{role('r', 'web_identity_token_file = $home/token')}",
        "",
        {},
        "r-for-oidc TOKEN",
    ),
    "web identity without a role": (
        "[default]\nweb_identity_token_file = $home/token",
        "",
        {},
        None,
    ),
    "chain": (
        f"[default]\n{role('a', 'source_profile = p')}external_id = id\nduration_seconds = 7200\n"
        f"[profile p]\n{role('b', 'source_profile = q')}[profile q]\n{PROCESS}",
        "",
        {},
        "a-id-7200-for-b-for-process TOKEN",
    ),
    "own source": (
        f"[default]\n{role('r', 'source_profile = default')}",
        f"[default]\n{pair('k')}",
        {},
        "r-for-k TOKEN",
    ),
    "cycle": (
        f"[default]\n{role('a', 'source_profile = p')}"
        f"[profile p]\n{role('b', 'source_profile = default')}",
        "",
        {},
        None,
    ),
    "two sources": (
        f"[default]\n{role('r', 'source_profile = default')}credential_source = EcsContainer",
        f"[default]\n{pair('k')}",
        CONTAINER,
        None,
    ),
    "role from a container": (
        f"[default]\n{role('r', 'credential_source = EcsContainer')}",
        "",
        CONTAINER,
        "r-for-container TOKEN",
    ),
    "role from an instance": (
        f"[default]\n{role('r', 'credential_source = Ec2InstanceMetadata')}",
        "",
        INSTANCE,
        "r-for-instance TOKEN",
    ),
    "sign-on": (session("fresh"), f"[default]\n{pair('k')}", {}, "reader-for-fresh TOKEN"),
    "older sign-on": (f"[default]\n{SIGN_ON}{PORTAL}", "", {}, "reader-for-older TOKEN"),
    "refreshed sign-on": (session("stale"), "", {}, "reader-for-refreshed TOKEN"),
    "expired sign-on": (session("expired"), "", {}, None),
    "never signed on": (session("absent"), "", {}, None),
    "role from sign-on": (
        f"[profile p]\n{role('r', 'source_profile = default')}{session('fresh')}",
        "",
        P,
        "r-for-reader-for-fresh TOKEN",
    ),
    "S3's section": (f"[default]\n{pair('c')}{services('x', 's3')}", "", {}, "other: c"),
    "STS's section": (f"[default]\n{services('x', 'sts')}", "", POD, "pod-at-other-for-oidc TOKEN"),
    "missing section": ("[default]\nservices = x", "", VARIABLES, None),
    "variable before section": (
        f"[default]\n{pair('c')}{services('x', 's3')}",
        "",
        {"AWS_ENDPOINT_URL": "$main"},
        "c",
    ),
    "S3's variable first": (
        f"[default]\n{pair('c')}",
        "",
        {"AWS_ENDPOINT_URL": "$main", "AWS_ENDPOINT_URL_S3": "$other"},
        "other: c",
    ),
}


def amazon(name):
    """All of AWS's services on one server."""

    def respond(request):
        if request.path.startswith("/bucket/"):
            caller = name_the_caller(request).body.removesuffix(" None")
            return Reply(200, caller if name == "main" else f"{name}: {caller}")
        if request.path.startswith("/latest/"):
            return instance_metadata(request)
        if request.path == "/container":
            return Reply(200, keys("container"))
        if request.path == "/token":
            wanted = {"clientId": "i", "clientSecret": "s", "refreshToken": "first"}
            if json.loads(request.body) != wanted | {"grantType": "refresh_token"}:
                return Reply(400, {"error": "invalid_grant"})
            return Reply(200, {"accessToken": "refreshed", "expiresIn": 3600, "refreshToken": "2"})
        if request.path == "/federation/credentials":
            assert request.query["account_id"] == "123456789012"
            key = f"{request.query['role_name']}-for-{request.headers['x-amz-sso_bearer_token']}"
            found = {"accessKeyId": key, "secretAccessKey": "s", "sessionToken": "TOKEN"}
            return Reply(200, {"roleCredentials": found | {"expiration": 4_000_000_000_000}})
        reply = sts(request)
        return (
            reply if name == "main" else Reply(200, reply.body.replace("-for", f"-at-{name}-for"))
        )

    return respond


def cached_token(home, key):
    return home / ".aws/sso/cache" / f"{hashlib.sha1(key.encode()).hexdigest()}.json"


@pytest.fixture
def configure(serve, tmp_path, monkeypatch):
    """Gives a function that sets up a home folder and variables afresh."""
    places = {"$home": str(tmp_path), **{f"${n}": serve(amazon(n)).url for n in ("main", "other")}}
    cache = cached_token(tmp_path, "").parent
    cache.mkdir(parents=True)
    monkeypatch.setattr(botocore.credentials.SSOProvider, "_SSO_TOKEN_CACHE_DIR", str(cache))
    monkeypatch.setattr(botocore.tokens.SSOTokenProvider, "_SSO_TOKEN_CACHE_DIR", str(cache))
    for name in "AWS_ENDPOINT_URL", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
        monkeypatch.delenv(name)
    # Should either library choose one of AWS's own hosts, it gets no further than a closed port.
    fixed = {
        "HOME": "$home",
        "https_proxy": f"http://{CLOSED}",
        "AWS_MAX_ATTEMPTS": "1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": "$main",
    }
    refresh = {"clientId": "i", "clientSecret": "s", "refreshToken": "first"}
    tokens = {
        "fresh": {"accessToken": "fresh", "expiresAt": LATER},
        START: {"accessToken": "older", "expiresAt": "2999-01-01T00:00:00UTC"},
        "expired": {"accessToken": "expired", "expiresAt": EARLIER},
        "stale": refresh
        | {"accessToken": "a", "expiresAt": EARLIER, "registrationExpiresAt": LATER},
    }

    def placed(text):
        for name, place in places.items():
            text = text.replace(name, place)
        return text

    def write(config, credentials, variables):
        files = {
            ".aws/config": f"[DEFAULT]\nendpoint_url = $main\n{config}",
            ".aws/credentials": credentials,
            "token": "oidc",
            "boto": f"[Credentials]\n{pair('boto')}",
            "process": json.dumps(keys("process", "SessionToken") | {"Version": 1}),
        }
        for name, text in files.items():
            (tmp_path / name).write_text(placed(text))
        for key, token in tokens.items():
            cached_token(tmp_path, key).write_text(json.dumps(token))
        for name, value in (fixed | variables).items():
            monkeypatch.setenv(name, placed(value))

    return write


@pytest.fixture(scope="module")
def models():
    """Loading the services' descriptions takes botocore longer than all the rest."""
    return botocore.session.get_session().get_component("data_loader")


def botocore_sees(models):
    try:
        session = botocore.session.get_session()
        session.register_component("data_loader", models)
        reply = session.create_client("s3").get_object(Bucket="bucket", Key="k")
    except botocore.exceptions.BotoCoreError:
        return None
    return reply["Body"].read().decode()


def tensorlith_sees():
    try:
        return tl.KvStore.open("s3://bucket").result()["k"].decode()
    except ValueError as error:
        assert "AWS c" in str(error)  # It is about credentials or the config file.
        return None


@pytest.mark.parametrize("name", CASES)
def test_the_same_endpoint_and_identity(configure, models, name):
    *configuration, expected = CASES[name]
    configure(*configuration)
    assert botocore_sees(models) == expected
    configure(*configuration)
    assert tensorlith_sees() == expected


def test_a_refreshed_sign_on_is_left_for_other_tools(configure, models, tmp_path):
    configure(session("stale"), "", {})
    assert tensorlith_sees() == "reader-for-refreshed TOKEN"
    path = cached_token(tmp_path, "stale")
    token = json.loads(path.read_text())
    left = datetime.datetime.fromisoformat(token["expiresAt"]) - datetime.datetime.now(datetime.UTC)
    assert token["refreshToken"] == "2" and 3000 < left.total_seconds() <= 3600
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and len(os.listdir(path.parent)) == 4
    assert botocore_sees(models) == "reader-for-refreshed TOKEN"

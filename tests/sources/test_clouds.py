"""AWS credentials and regions on MinIO, behind servers that stand for Amazon's, and a stand-in for Google's XML API."""

import hashlib
import http.client
import json
import time
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest
from conftest import minio_settings

SETTINGS = minio_settings()
KEYS = {"AccessKeyId": SETTINGS["AWS_ACCESS_KEY_ID"], "SecretAccessKey": SETTINGS["AWS_SECRET_ACCESS_KEY"]}
JSON = {"content-type": "application/json"}


@pytest.fixture
def keyless(project):
    """A project whose lake is on MinIO, and which has no keys yet. Every AWS service's address is MinIO's."""
    project.env |= {name: value for name, value in SETTINGS.items() if "KEY" not in name}
    project.env["INCX_LAKE"] = f"s3://incx-tests/{uuid.uuid4()}"
    project.model("m", "select 1 as id")
    return project


def works(project):
    project.run("build")
    assert project.rows("from m") == [(1,)]


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def to_minio(request, body):
    connection = http.client.HTTPConnection(urlsplit(SETTINGS["AWS_ENDPOINT_URL"]).netloc)
    connection.request(request.command, request.path, body, dict(request.headers))
    reply = connection.getresponse()
    headers = {name.lower(): value for name, value in reply.getheaders() if name != "Transfer-Encoding"}
    return reply.status, headers, reply.read()


def test_a_credential_process(keyless):
    keyless.write("keys.json", json.dumps({"Version": 1, **KEYS}))
    keyless.write(".aws/config", "[default]\ncredential_process = cat keys.json\n")
    works(keyless)
    keyless.write(".aws/config", "[default]\ncredential_process = false\n")
    assert "cannot get credentials for AWS profile `default`" in keyless.run("build", fails=True)


def test_an_assumed_role(keyless):
    keys = "aws_access_key_id = {AccessKeyId}\naws_secret_access_key = {SecretAccessKey}\n".format(**KEYS)
    role = "role_arn = arn:aws:iam::1:role/builder\nsource_profile = base\n"
    keyless.write(".aws/config", f"[profile base]\n{keys}[profile builder]\n{role}")
    keyless.env["AWS_PROFILE"] = "builder"
    works(keyless)


def test_single_sign_on(keyless, serve):
    def portal(request, _):
        assert request.headers["x-amz-sso_bearer_token"] == "signed-in" and "role_name=builder" in request.path
        keys = {"accessKeyId": KEYS["AccessKeyId"], "secretAccessKey": KEYS["SecretAccessKey"]}
        return (
            200,
            JSON,
            json.dumps({"roleCredentials": {**keys, "expiration": int(time.time() + 900) * 1000}}).encode(),
        )

    start = "http://127.0.0.1/start"
    settings = f"sso_start_url = {start}\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = builder\n"
    keyless.write(".aws/config", f"[default]\n{settings}")
    keyless.env["AWS_ENDPOINT_URL_SSO"] = serve(portal)
    assert "aws sso login" in keyless.run("build", fails=True)
    token = json.dumps({"accessToken": "signed-in", "expiresAt": in_seconds(900)})
    keyless.write(f".aws/sso/cache/{hashlib.sha1(start.encode()).hexdigest()}.json", token)
    works(keyless)


def test_a_containers_credentials_are_renewed_during_a_build(keyless, serve):
    fetched = []

    def agent(request, _):
        fetched.append(request.headers["authorization"])
        return 200, JSON, json.dumps({**KEYS, "Token": "", "Expiration": in_seconds(0.6)}).encode()

    def slowly(request, body):
        time.sleep(0.1)
        return to_minio(request, body)

    keyless.write("token", "pod-token")
    keyless.env |= {"AWS_CONTAINER_CREDENTIALS_FULL_URI": serve(agent), "AWS_ENDPOINT_URL": serve(slowly)}
    keyless.env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = str(keyless.root / "token")
    keyless.run("build")
    assert len(fetched) > 1 and set(fetched) == {"pod-token"}


def test_a_bucket_finds_its_own_region(keyless, serve):
    regions = []

    def regional(request, body):
        regions.append(request.headers["authorization"].split("/")[2])
        if regions[-1] != "eu-north-1":
            return 301, {"x-amz-bucket-region": "eu-north-1"}, b"<Error><Code>PermanentRedirect</Code></Error>"
        return to_minio(request, body)

    keyless.env |= SETTINGS | {"AWS_ENDPOINT_URL": serve(regional)}
    keyless.run("build")
    assert regions[0] == "us-east-1" and regions[-5:] == ["eu-north-1"] * 5


def bucket(objects):
    """The XML API that S3 and Google share, with Google's conditional writes. It takes any key, as they do."""

    def answer(request, body):
        url = urlsplit(request.path)
        key, query = unquote(url.path).split("/", 2)[2:], {name: own[0] for name, own in parse_qs(url.query).items()}
        key, stamp = "".join(key), "2025-01-01T00:00:00.000Z"
        if "list-type" in query:
            prefix, files, folders = query.get("prefix", ""), "", set()
            for name in sorted(
                name for name in objects if name.startswith(prefix) and name > query.get("start-after", "")
            ):
                if "delimiter" in query and "/" in name[len(prefix) :]:
                    folders.add(name[: name.index("/", len(prefix)) + 1])
                else:
                    facts = f"<Size>{len(objects[name])}</Size><LastModified>{stamp}</LastModified><ETag>1</ETag>"
                    files += f"<Contents><Key>{escape(name)}</Key>{facts}</Contents>"
            files += "".join(f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>" for name in folders)
            return 200, {}, f"<ListBucketResult>{files}</ListBucketResult>".encode()
        headers = {"etag": "1", "last-modified": "Wed, 01 Jan 2025 00:00:00 GMT"}
        if request.command == "PUT":
            if request.headers["x-goog-if-generation-match"] == "0":
                return (200 if objects.setdefault(key, body) is body else 412), headers, b""
            objects[key] = body
            return 200, headers, b""
        if key not in objects:
            return 404, {}, b"<Error><Code>NoSuchKey</Code></Error>"
        if request.command == "DELETE":
            return 204, {}, objects.pop(key)[:0]
        if span := request.headers["range"]:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            return (
                206,
                {**headers, "content-range": f"bytes {first}-{last}/{len(objects[key])}"},
                objects[key][first : last + 1],
            )
        return 200, headers, objects[key]

    return answer


def test_a_key_with_an_empty_folder_breaks_no_listing(project, serve):
    objects = {"landing/a.csv": b"id\n1\n", "landing//x.txt": b"note", "landing/./y.txt": b"note"}
    project.env |= SETTINGS | {"AWS_ENDPOINT_URL": serve(bucket(objects))}
    assert project.rows("from 's3://b/landing/*.csv'") == project.rows("from 's3://b/**/*.csv'") == [(1,)]
    objects["landing//z.csv"] = b"id\n2\n"
    assert "`s3://b/landing//z.csv` cannot be read" in project.run("query", "from 's3://b/**/*.csv'", fails=True)


def test_a_lake_and_a_source_on_google(project, serve):
    objects = {"raw/1.csv": b"id\n1\n"}
    account = {"gcs_base_url": serve(bucket(objects)), "disable_oauth": True, "client_email": ""}
    account |= {"private_key": "", "private_key_id": ""}
    project.env |= {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_ALLOW_HTTP": "true"}
    project.env["INCX_LAKE"] = "gs://b/lake"
    project.model("m", "from 'gs://b/raw/*.csv'")
    project.run("build")
    objects["raw/2.csv"] = b"id\n2\n"
    for process in [project.start("build") for _ in range(3)]:
        assert process.wait() == 0, process.communicate()
    project.run("vacuum", "--retention", "0s")
    project.run("check")
    assert project.rows("from m") == [(1,), (2,)]

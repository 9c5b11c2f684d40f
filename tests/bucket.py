"""A shop's own S3 bucket, mocked on loopback. It can enforce the rules that Aliyun OSS documents for S3 clients."""

import hashlib
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

BUCKET = "shop"
KEY_ID = "shops-own-key"
OSS_HOST = "s3.oss-cn-hangzhou.aliyuncs.localhost"  # a reserved name, so no request can reach the real service
# Not every resolver knows that such names mean loopback. This is run by the tests, and by the programs they start.
RESOLVER = """
import socket

def getaddrinfo(host, *args, _real=socket.getaddrinfo, **kwargs):
    return _real("127.0.0.1" if str(host).endswith(".localhost") else host, *args, **kwargs)

socket.getaddrinfo = getaddrinfo
"""


class Bucket(ThreadingHTTPServer):
    """With a folder for its certificate it is OSS. It then speaks TLS, the only way that boto3 sends chunks."""

    def __init__(self, oss_folder=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.is_oss = oss_folder is not None
        self.objects = {}
        self.parts = {}  # of uploads that are under way
        self.requests = []
        self.faults = []  # the status and code with which the next requests are answered
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": "shops-own-secret",
        }
        if self.is_oss:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate = write_certificate(oss_folder)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.env["AWS_ENDPOINT_URL"] = f"https://{OSS_HOST}:{self.server_port}"
            self.env["AWS_CA_BUNDLE"] = str(certificate)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def write_certificate(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=mock")
    now = datetime.now(UTC)
    hosts = x509.SubjectAlternativeName([x509.DNSName(OSS_HOST), x509.DNSName(f"*.{OSS_HOST}")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    certificate = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "mock.pem").write_bytes(certificate.public_bytes(pem) + private)
    return folder / "mock.pem"


def etag(content):
    return f'"{hashlib.md5(content).hexdigest().upper()}"'  # OSS writes it in capitals


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def respond(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        is_virtual = self.headers["Host"].startswith(f"{BUCKET}.")
        bucket, _, key = unquote(BUCKET + url.path if is_virtual else url.path[1:]).partition("/")
        body = self.read_body()
        self.server.requests.append((self.command, bucket, key))
        if fault := self.fault(bucket, is_virtual, query):
            return self.fail(*fault)
        objects = self.server.objects
        if "uploads" in query:
            return self.send(
                200, b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
            )
        if "partNumber" in query:
            self.server.parts.setdefault(key, {})[int(query["partNumber"])] = body
            return self.send(200, ETag=etag(body))
        if "uploadId" in query:
            objects[key] = b"".join(part for _, part in sorted(self.server.parts.pop(key, {}).items()))
            return self.send(200, b"<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")
        if not key:
            return self.send(200, self.listing(query.get("prefix", ""), query.get("delimiter")))
        if self.command == "PUT":
            objects[key] = body
            return self.send(200, ETag=etag(body))
        if self.command == "DELETE":
            objects.pop(key, None)
            return self.send(204)
        if key not in objects:
            return self.fail(404, "NoSuchKey")
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        return self.send(200, objects[key][int(first) : int(last) + 1 if last else None], ETag=etag(objects[key]))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def fault(self, bucket, is_virtual, query):
        if self.server.faults:
            return self.server.faults.pop(0)
        if f"Credential={KEY_ID}/" not in self.headers.get("Authorization", ""):
            return 403, "InvalidAccessKeyId"
        if self.server.is_oss and not is_virtual:
            return 403, "SecondLevelDomainForbidden"
        if self.server.is_oss and (
            "aws-chunked" in self.headers.get("Content-Encoding", "") or self.headers["x-amz-trailer"]
        ):
            return 400, "InvalidArgument"
        if self.server.is_oss and "delete" in query and not self.headers["Content-MD5"]:
            return 400, "MissingArgument"
        return None if bucket == BUCKET else (404, "NoSuchBucket")

    def listing(self, prefix, delimiter):
        entries = set()
        for key, content in list(self.server.objects.items()):
            if not key.startswith(prefix):
                continue
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if delimiter and slash:
                entries.add(f"<CommonPrefixes><Prefix>{escape(prefix + folder)}/</Prefix></CommonPrefixes>")
            else:
                fields = f"<Key>{escape(key)}</Key><Size>{len(content)}</Size><ETag>{etag(content)}</ETag>"
                entries.add(f"<Contents>{fields}</Contents>")
        return f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode()

    def fail(self, status, code):
        self.send(status, f"<Error><Code>{code}</Code><Message>The mock says {code}</Message></Error>".encode())

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

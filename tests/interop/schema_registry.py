"""A stand-in for Confluent's schema registry on loopback, with the part of its REST API that serializers use."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class SchemaRegistry:
    """Keeps schemas in memory. It can be stopped and started again on the same port."""

    def __init__(self, port, tls_files=None):
        self.port = port
        self.tls_files = tls_files
        self.url = f"{'https' if tls_files else 'http'}://127.0.0.1:{port}"
        self.schemas = []
        """The schema with the id n is at n - 1."""
        self.subjects = {}
        """The id of each version of each subject."""
        self.authorization = None
        """The Authorization header that requests must have."""
        self.forced_reply = None
        """A status and a body that answer every request."""
        self.paths = []
        """The path of each request so far."""
        self.server = None

    def start(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.server.registry = self
        if self.tls_files:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self.tls_files)
            # A client must show the same certificate.
            context.load_verify_locations(self.tls_files[0])
            context.verify_mode = ssl.CERT_REQUIRED
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        if self.server:
            self.server.shutdown()
            self.server.server_close()
            self.server = None

    def register(self, subject, schema, **attributes):
        """Adds a schema, which is given as parsed JSON, and returns its id."""
        stored = {"schema": json.dumps(schema, sort_keys=True), **attributes}
        if stored not in self.schemas:
            self.schemas.append(stored)
        schema_id = self.schemas.index(stored) + 1
        versions = self.subjects.setdefault(subject, [])
        if schema_id not in versions:
            versions.append(schema_id)
        return schema_id

    def latest(self, subject):
        """The latest schema of a subject, as parsed JSON."""
        return json.loads(self.schemas[self.subjects[subject][-1] - 1]["schema"])

    def version(self, subject, number):
        schema_id = self.subjects[subject][number - 1]
        return 200, {"subject": subject, "version": number, "id": schema_id, **self.schemas[schema_id - 1]}

    def answer(self, path, body):
        """The status and the body of the reply to a GET, or to a POST of `body`."""
        match [unquote(segment) for segment in path.strip("/").split("/")]:
            case ["schemas", "ids", schema_id] if 1 <= int(schema_id) <= len(self.schemas):
                return 200, self.schemas[int(schema_id) - 1]
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case ["subjects", subject, "versions"] if body:
                references = {"references": body["references"]} if body.get("references") else {}
                return 200, {"id": self.register(subject, json.loads(body["schema"]), **references)}
            case ["subjects", subject, *_] if subject not in self.subjects:
                return 404, {"error_code": 40401, "message": "Subject not found"}
            case ["subjects", subject, "versions", version]:
                return self.version(subject, len(self.subjects[subject]) if version == "latest" else int(version))
            case ["subjects", subject] if body:
                for number, schema_id in enumerate(self.subjects[subject], 1):
                    if json.loads(self.schemas[schema_id - 1]["schema"]) == json.loads(body["schema"]):
                        return self.version(subject, number)
                return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(None)

    def do_POST(self):
        self.reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def reply(self, request_body):
        registry = self.server.registry
        path = urlsplit(self.path).path
        registry.paths.append(path)
        if registry.authorization not in (None, self.headers["Authorization"]):
            status, body = 401, {"error_code": 401, "message": f"Unauthorized: {self.headers['Authorization']}"}
        else:
            status, body = registry.forced_reply or registry.answer(path, request_body)
        encoded = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, *_):
        pass

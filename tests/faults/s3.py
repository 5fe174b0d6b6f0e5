"""An S3 server on loopback that records every request, and runs hooks after selected writes."""

import logging
import re
import threading
from collections.abc import Callable
from typing import NamedTuple

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

TEST_CLIENT_NAME = "test"  # of the requests that the `S3Server` methods make


class Request(NamedTuple):
    client_name: str  # the access key id, which for a node is its host name
    method: str  # the HTTP method, or "write" for a request that completes an object
    key: str


class _WriteHook(NamedTuple):
    key_pattern: re.Pattern[str]
    callback: Callable[[str], object]
    triggered: threading.Event


class S3Server:
    def __init__(self, bucket):
        self.bucket = bucket
        self.requests = []
        self._hooks = []
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._lock = threading.Lock()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", 0, self._handle_request, threaded=True)
        self._endpoint = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self._endpoint,
            aws_access_key_id=TEST_CLIENT_NAME,
            aws_secret_access_key="test",
        )
        self._client.create_bucket(Bucket=bucket)

    def close(self):
        self._server.shutdown()

    def get_client_variables(self, client_name):
        return {
            "AWS_ACCESS_KEY_ID": client_name,
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_ENDPOINT_URL": self._endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def add_write_hook(self, key_pattern, callback):
        """Call `callback(client_name)` once, between the next matching write and its response.

        Returns an event that is set when `callback` has returned.
        """
        hook = _WriteHook(re.compile(key_pattern), callback, threading.Event())
        self._hooks.append(hook)
        return hook.triggered

    def write_object(self, key, content):
        self._client.put_object(Bucket=self.bucket, Key=key, Body=content)

    def read_object(self, key):
        return self._client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def delete_object(self, key):
        self._client.delete_object(Bucket=self.bucket, Key=key)

    def list_keys(self, prefix):
        paginator = self._client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=self.bucket, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]

    def list_writes(self, key_pattern):
        """Return the matching writes, except those of `write_object`."""
        return [
            request
            for request in self.requests
            if request.method == "write"
            and request.client_name != TEST_CLIENT_NAME
            and re.search(key_pattern, request.key)
        ]

    def _handle_request(self, environ, start_response):
        request = self._parse_request(environ)
        with self._lock:  # moto's objects are not thread-safe
            response = list(self._moto(environ, start_response))
            self.requests.append(request)
            matching_hooks = [
                hook
                for hook in self._hooks
                if request.method == "write" and hook.key_pattern.search(request.key)
            ]
            for hook in matching_hooks:
                self._hooks.remove(hook)
        for hook in matching_hooks:
            hook.callback(request.client_name)
            hook.triggered.set()
        return response

    def _parse_request(self, environ):
        credential = re.search(r"Credential=([^/]+)", environ.get("HTTP_AUTHORIZATION", ""))
        method = environ["REQUEST_METHOD"]
        is_multipart = "uploadId" in environ["QUERY_STRING"]
        if method == ("POST" if is_multipart else "PUT"):
            method = "write"
        key = environ["PATH_INFO"].removeprefix(f"/{self.bucket}/")
        return Request(credential[1] if credential else "", method, key)

"""What is particular to Django Ninja."""

# Ninja has to resolve these annotations through the guard's wrapper.
from __future__ import annotations

import gzip
from uuid import uuid4

import pytest
from django.http import HttpResponse
from django.urls import path
from ninja import File, NinjaAPI, Router, Schema
from ninja.decorators import decorate_view
from ninja.errors import HttpError
from ninja.files import UploadedFile
from ninja.security import APIKeyHeader
from services.django_service import Work
from support import is_replay, refusal, upload

from idempotency_pg.django import idempotent

pytestmark = pytest.mark.oldest

guard = idempotent(scope=lambda request: request.auth)
JSON = "application/json"


class User(APIKeyHeader):
    param_name = "X-User"

    def authenticate(self, request, key):
        return key


class NewOrder(Schema):
    item: str


class Order(Schema):
    id: int


@pytest.fixture
def router():
    return Router()


@pytest.fixture
def mount(router, settings):
    def mount():
        api = NinjaAPI(auth=User(), urls_namespace=uuid4().hex)
        api.add_router("", router)
        settings.ROOT_URLCONF = (path("", api.urls),)
        return api

    return mount


@pytest.fixture
def post(transactional_db, client, key):
    def post(body, content_type=JSON, user="s", **headers):
        headers |= {"Idempotency-Key": key, "X-User": user}
        options = {"content_type": content_type} if content_type else {}
        return client.post("/orders", body, headers=headers, **options)

    return post


@pytest.mark.parametrize(
    "decorate",
    [
        lambda route, view: route(guard(view)),
        lambda route, view: route(decorate_view(guard)(view)),
        lambda route, view: decorate_view(guard)(route(view)),
    ],
    ids=["on the function", "decorate_view below", "decorate_view above"],
)
def test_each_user_is_authenticated_first(router, mount, post, key, rows, decorate):
    def create(request, new: NewOrder, response: HttpResponse):
        response["Location"] = f"/{new.item}"
        return Work.objects.create(mark=key)

    decorate(router.post("/orders", response={201: Order}), create)
    mount()
    first, retry = post({"item": "tea"}), post({"item": "tea"})
    assert (first.status_code, is_replay(first), list(first.json())) == (201, False, ["id"])
    assert (is_replay(retry), retry.content, retry["Location"]) == (True, first.content, "/tea")
    assert refusal(post({"item": "cake"})) == (422, "key-reused")
    assert post({"item": "tea"}, user="").status_code == 401
    assert post({"item": "tea"}, user="another").json() != first.json()
    assert rows() == 2


def test_no_failure_is_stored(router, mount, post, key, rows):
    @router.post("/orders", response=Order)
    @guard
    def create(request, new: NewOrder):
        work = Work.objects.create(mark=key)
        if new.item == "declined":
            raise HttpError(402, "No.")
        return {} if new.item == "unserializable" else work

    mount()
    assert [post(body).status_code for body in ({}, {"item": "declined"})] == [422, 402]
    with pytest.raises(ValueError, match="validation error"):
        post({"item": "unserializable"})
    compressed = post(
        gzip.compress(b'{"item": "tea"}'), "text/json", **{"Content-Encoding": "gzip"}
    )
    assert (compressed.status_code, rows()) == (200, 1)


def test_an_upload_is_compared(router, mount, post):
    @router.post("/orders")
    @guard
    def create(request, file: File[UploadedFile]):
        return file.size

    mount()
    assert [is_replay(post(upload(), None)) for _ in range(2)] == [False, True]
    assert refusal(post(upload(b"other"), None)) == (422, "key-reused")


def test_a_guard_that_would_do_nothing_is_refused(router):
    with pytest.raises(TypeError, match="below the decorator of the operation"):
        guard(router.post("/orders")(lambda request: None))


def test_the_document_has_the_key_and_the_refusals(router, mount):
    @router.post("/orders", response={201: Order, 409: NewOrder}, openapi_extra={"x-own": 1})
    @guard
    def create(request, new: NewOrder):
        pass

    operation = mount().get_openapi_schema(path_prefix="")["paths"]["/orders"]["post"]
    [parameter], responses = operation["parameters"], operation["responses"]
    assert (parameter["in"], parameter["name"]) == ("header", "Idempotency-Key")
    assert (sorted(responses), operation["x-own"]) == ([201, 400, 409, 413, 415, 422, 503], 1)
    assert list(responses[409]["content"]) == [JSON, "application/problem+json"]

"""What is particular to Django REST framework."""

from uuid import uuid4

import pytest
from django.urls import path
from django.utils.decorators import method_decorator
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.utils import extend_schema
from drf_spectacular.validation import validate_schema
from rest_framework import authentication, exceptions, serializers, viewsets
from rest_framework.decorators import action, api_view, authentication_classes
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.views import APIView
from support import is_replay, refusal, upload

from idempotency_pg.django import idempotent

pytestmark = pytest.mark.oldest

guard = idempotent(scope=lambda request: "s")
JSON = "application/json"


class Session(authentication.SessionAuthentication):
    """Makes the CSRF check of a logged-in user, which parses the body."""

    def authenticate(self, request):
        self.enforce_csrf(request)


def echo(*classes):
    @api_view(["POST"])
    @authentication_classes(classes)
    @guard
    def view(request):
        if "a" not in request.data:
            raise exceptions.ValidationError("a is missing")
        return Response({"a": request.data["a"], "id": uuid4()}, 201, headers={"Location": "/1"})

    return view


@pytest.mark.parametrize(
    "body",
    [
        lambda text: (f'{{"a": "é", "n": 10.50, "z": "\\u0000{text}"}}', JSON),
        lambda text: (f"z=x+{text}&a=%C3%A9", "application/x-www-form-urlencoded"),
        lambda text: (upload(text.encode()),),
    ],
    ids=["json", "form", "multipart"],
)
def test_drf_compares_alike_whether_or_not_it_parsed_the_body_first(serve, body):
    first = serve(echo(Session))(*body("1"))
    assert (first.status_code, first.data["a"]) == (201, "é")
    for view in echo(Session), echo():
        retry = serve(view)(*body("1"))
        assert (is_replay(retry), retry.content) == (True, first.content)
        assert all(retry[name] == first[name] for name in ("Location", "Content-Type", "Allow"))
        assert refusal(serve(view)(*body("2"))) == (422, "key-reused")


@pytest.mark.parametrize(
    ("body", "content_type"),
    [('\ufeff{"a": "é"}', JSON), ('{"a": "é"}', JSON + "; charset=iso-8859-1")],
)
def test_drf_reads_json_in_any_charset(serve, body, content_type):
    assert serve(echo())(body, content_type).data["a"] == "é"


def test_drf_stores_no_validation_error(serve):
    post = serve(echo())
    assert [post(body, JSON).status_code for body in ({"b": 1}, {"a": 1})] == [400, 201]


def test_a_guard_around_drfs_authentication_stores_nothing(serve, state):
    with pytest.raises(TypeError, match="below @api_view"):
        guard(api_view(["POST"])(lambda request: None))

    @method_decorator(guard, name="dispatch")
    class Orders(APIView):
        def post(self, request):
            return Response()

    with pytest.raises(TypeError, match="before Django REST framework has authenticated"):
        serve(Orders.as_view())()
    assert state() == "absent"


def test_spectacular_documents_the_key_and_the_refusals():
    class Item(serializers.Serializer):
        name = serializers.CharField()

    class Orders(viewsets.GenericViewSet):
        """Its own words."""

        serializer_class = Item

        def list(self, request):
            pass

        @extend_schema(responses={201: Item, 409: Item})
        @guard
        def create(self, request):
            pass

        @action(["POST"], detail=False)
        @idempotent(scope=str, header="X-Key", required=False)
        def refund(self, request):
            pass

    router = SimpleRouter()
    router.register("orders", Orders, "orders")
    function = extend_schema(request=Item, responses=Item)(echo())
    document = SchemaGenerator(patterns=[*router.urls, path("echo", function)]).get_schema(
        None, True
    )
    validate_schema(document)

    keys = {
        (url, method): [(p["name"], p["required"]) for p in operation.get("parameters", [])]
        for url, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    assert keys == {
        ("/echo", "post"): [("Idempotency-Key", True)],
        ("/orders/", "get"): [],
        ("/orders/", "post"): [("Idempotency-Key", True)],
        ("/orders/refund/", "post"): [("X-Key", False)],
    }
    create = document["paths"]["/orders/"]["post"]
    assert sorted(create["responses"]) == ["201", "400", "409", "413", "415", "422", "503"]
    assert sorted(create["responses"]["409"]["content"]) == [JSON, "application/problem+json"]
    assert create["description"] == "Its own words."

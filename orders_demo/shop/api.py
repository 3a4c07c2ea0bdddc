"""The shop's own endpoints. They call workflows as any view does; the engine's are under api/workflows/."""

from typing import Any

from django.shortcuts import get_object_or_404
from rest_framework import permissions, serializers, status, views
from rest_framework.request import Request
from rest_framework.response import Response

from durableflows import get_handle
from orders_demo.shop import services
from orders_demo.shop.models import Order


class OrderSerializer(serializers.ModelSerializer):
    email = serializers.EmailField(max_length=254, write_only=True)
    quantity = serializers.IntegerField(min_value=1, max_value=1000, default=1)
    stage = serializers.SerializerMethodField()

    class Meta:
        model = Order
        fields = ["id", "email", "product", "quantity", "address", "card", "total", "status", "stage"]
        read_only_fields = ["total", "status"]

    def get_stage(self, order: Order) -> str:
        return str(get_handle(order.key).query("status"))

    def create(self, validated_data: dict[str, Any]) -> Order:
        return services.place_order(**validated_data)


class DecisionSerializer(serializers.Serializer):
    approve = serializers.BooleanField()


class OrderView(views.APIView):
    permission_classes = [permissions.IsAuthenticated]
    permission: str

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        if not request.user.has_perm(self.permission):
            self.permission_denied(request, f"This needs the permission {self.permission}.")


class Orders(OrderView):
    permission = "shop.add_order"

    def post(self, request: Request) -> Response:
        order = OrderSerializer(data=request.data)
        order.is_valid(raise_exception=True)
        order.save()
        return Response(order.data, status.HTTP_201_CREATED)


class OrderDetail(OrderView):
    permission = "shop.view_order"

    def get(self, request: Request, pk: int) -> Response:
        return Response(OrderSerializer(get_object_or_404(Order, pk=pk)).data)


class Approval(OrderView):
    permission = "shop.change_order"

    def post(self, request: Request, pk: int) -> Response:
        decision = DecisionSerializer(data=request.data)
        decision.is_valid(raise_exception=True)
        order, by = get_object_or_404(Order, pk=pk), request.user.get_username()
        try:
            services.decide(order, approve=decision.validated_data["approve"], by=by)
        except services.NotAwaitingApproval as refusal:
            return Response({"detail": str(refusal)}, status.HTTP_409_CONFLICT)
        return Response(status=status.HTTP_202_ACCEPTED)

"""Users' own ops: Python functions over views of ORT's buffers."""

from ort_ops.custom.decorator import USER_DOMAIN, custom_op

__all__ = ["USER_DOMAIN", "custom_op"]

"""Google's error envelope, and the errors that the simulator puts in it or in an operation.

Google publishes the faulty-host tokens but not their statuses or wording, so those are inferred.
"""

from http import HTTPStatus
from typing import Any

Json = dict[str, Any]

PROJECT_NUMBER = "123456789012"

_STOCKOUT = "The zone does not have enough resources available to fulfill the request."
TOKENS = {
    "INSTANCE_SHOULD_BE_RUNNING": (400, "The instance must be running to report its host."),
    "MACHINE_TYPE_NOT_SUPPORTED": (400, "Hosts of this machine type cannot be reported."),
    "INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED": (400, "The instance does not consume a reservation."),
    "FAULT_REASONS_EMPTY_SHOULD_BE_SPECIFIED": (400, "At least one fault reason must be specified."),
    "FAILED_WITH_UNEXPECTED_STATUS": (400, "The host of this instance is already being reported."),
    "RATE_LIMIT_EXCEEDED": (403, "No more hosts can be reported as faulty for this reservation."),
    "INTERNAL_ERROR": (500, "Internal error. Please try again or contact Google Support."),
    "ZONE_RESOURCE_POOL_EXHAUSTED": (503, _STOCKOUT),
    "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS": (503, f"{_STOCKOUT} '(resource type:compute)'."),
    "QUOTA_EXCEEDED": (403, "Quota 'GPUS_PER_GPU_FAMILY' exceeded."),
}

_STATUSES = {
    400: ("badRequest", "Bad request."),
    401: ("authError", "Request had invalid authentication credentials."),
    404: ("notFound", "The resource was not found"),
    409: ("alreadyExists", "The resource already exists"),
    412: ("conditionNotMet", "A precondition was not met."),
    429: ("rateLimitExceeded", "Too many requests. Please try again later."),
    500: ("internalError", "Internal error. Please try again or contact Google Support."),
}


class ApiError(Exception):
    def __init__(
        self, status: int, reason: str, message: str, domain: str = "global", extra: Json | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        errors = [{"message": message, "domain": domain, "reason": reason}]
        self.envelope: Json = {"error": {"code": status, "message": message, "errors": errors, **(extra or {})}}


def invalid(field: str, value: object, why: str) -> ApiError:
    return ApiError(400, "invalid", f"Invalid value for field '{field}': '{value}'. {why}")


def not_found(path: str) -> ApiError:
    return ApiError(404, "notFound", f"The resource '{path}' was not found")


def not_ready(path: str) -> ApiError:
    return ApiError(400, "resourceNotReady", f"The resource '{path}' is not ready")


def documented(token: str, status: int | None = None) -> ApiError:
    usual_status, text = TOKENS[token]
    return ApiError(status or usual_status, token, f"{token}: {text}")


def per_minute_quota() -> ApiError:
    consumer = f"project_number:{PROJECT_NUMBER}"
    message = (
        "Quota exceeded for quota metric 'Queries' and limit 'Queries per minute per region' "
        f"of service 'compute.googleapis.com' for consumer '{consumer}'."
    )
    info = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": "RATE_LIMIT_EXCEEDED",
        "domain": "googleapis.com",
        "metadata": {
            "service": "compute.googleapis.com",
            "consumer": f"projects/{PROJECT_NUMBER}",
            "quota_metric": "compute.googleapis.com/default_per_region",
            "quota_limit": "QueriesPerMinutePerRegion",
            "quota_limit_value": "1500",
        },
    }
    extra = {"status": "PERMISSION_DENIED", "details": [info]}
    return ApiError(403, "rateLimitExceeded", message, "usageLimits", extra)


def check_injectable(error: int | str) -> int | str:
    if error == "quota" or error in TOKENS or (isinstance(error, int) and 400 <= error <= 599):
        return error
    raise ValueError(f"{error!r} is not an HTTP error status, 'quota', or one of {', '.join(TOKENS)}")


def injected(error: int | str, status: int | None, permission: str, resource: str) -> ApiError:
    if error == "quota":
        return per_minute_quota()
    if isinstance(error, str):
        return documented(error, status)
    if error == 403:
        return ApiError(403, "forbidden", f"Required '{permission}' permission for '{resource}'")
    return ApiError(error, *_STATUSES.get(error, ("backendError", "The service is currently unavailable.")))


def in_operation(code: str, bare: bool) -> Json:
    """The fields that a failure adds to a DONE operation."""
    status, text = TOKENS.get(code, (400, "The operation failed."))
    fields: Json = {"error": {"errors": [{"code": code, "message": text}]}}
    if not bare:
        fields |= {"httpErrorStatusCode": status, "httpErrorMessage": HTTPStatus(status).phrase.upper()}
    return fields

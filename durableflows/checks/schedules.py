from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from durableflows.exceptions import InvalidValue
from durableflows.schedules.declaring import declarations


@checks.register("durableflows")
def check_schedules(**_: Any) -> list[checks.CheckMessage]:
    errors: list[checks.CheckMessage] = []
    for name, declaration in declarations.items():
        try:
            declaration.plan  # noqa: B018 - making the plan checks it
        except ImproperlyConfigured:
            break  # check_settings() reports it
        except InvalidValue as error:
            errors.append(checks.Error(str(error), obj=f"@schedule {name}", id="durableflows.E020"))
    return errors

from durableflows import Retry
from orders_demo.providers.simulator import ProviderRefusal

# An outage is worth waiting out, for about three minutes; a refusal is final.
PROVIDER_RETRY = Retry(attempts=12, initial=0.2, max_delay=40, never=(ProviderRefusal,))

import html
import re
from urllib.parse import urlencode

from django.contrib.auth.models import Permission, User
from django.urls import reverse


def url(page, /, *args, **query):
    address = reverse(f"admin:durableflows_{page}", args=args)
    return f"{address}?{urlencode(query, doseq=True)}" if query else address


def run_url(handle, **query):
    return url("workflowrun_change", handle.id, **query)


def text_of(response, status=200):
    """What a reader sees of the page's own part, with its spaces collapsed."""
    assert response.status_code == status
    content = response.content.decode().partition('id="content-start"')[2]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", content)).split()).replace(" : ", ": ")


def links_of(response):
    """Each link's address, by its text."""
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>([^<]+)</a>', response.content.decode())
    return {html.unescape(text): html.unescape(address) for address, text in found}


def follow(client, response, label):
    address = links_of(response)[label].partition("#")[0]
    return client.get(response.request["PATH_INFO"] + address if address.startswith("?") else address)


def act(client, action, *handles, **fields):
    ids = [handle.id for handle in handles]
    return client.post(url("workflowrun_act", action), {"run": ids, **fields}, follow=True)


def user_with(*codenames, is_staff=True):
    user = User.objects.create(username=f"user-{User.objects.count()}", is_staff=is_staff)
    granted = Permission.objects.filter(content_type__app_label="durableflows", codename__in=codenames)
    assert len(granted) == len(set(codenames))
    user.user_permissions.set(granted)
    return user

"""Prints, as JSON, the HTTP request that the official SDK makes of a CloudEvent.

Usage: make_event.py binary|structured TYPE DATA
"""

import json
import sys

from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent


def main(form: str, event_type: str, data: str) -> None:
    attributes = {
        "type": event_type,
        "source": "https://10.96.0.1:443",
        "datacontenttype": "application/json",
    }
    encode = to_binary_event if form == "binary" else to_structured_event
    message = encode(CloudEvent(attributes, json.loads(data)))
    print(json.dumps({"headers": message.headers, "body": message.body.decode()}))


if __name__ == "__main__":
    main(*sys.argv[1:])

#!/usr/bin/env python3
"""Put a repository in a versioned S3 bucket back as it was at some time.

Every object that existed then gets that version back: all its later versions and delete markers are deleted. That
needs no restore from Glacier. Objects that were created later are left alone. docs/s3.md has the whole procedure.

It needs Python 3.11 and boto3, and takes an administrator's key from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if
there is one, AWS_SESSION_TOKEN.
"""

import argparse
import os
import sys
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import boto3  # type: ignore[import-untyped]
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

# The entries of the writer's lock, which must not come back.
LOCK_FOLDER = ".arius-run/"


@dataclass(frozen=True)
class Version:
    id: str
    written: datetime
    is_delete_marker: bool


def time_with_zone(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    if time.tzinfo is None:
        raise argparse.ArgumentTypeError("give the time zone too, as in 2027-01-31T18:00:00Z")
    return time


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bucket")
    parser.add_argument("time", type=time_with_zone, help="such as 2027-01-31T18:00:00Z")
    parser.add_argument("--prefix", default="", help="the repository's prefix")
    parser.add_argument("--region", default="us-east-1")
    parser.add_argument("--endpoint", help="the URL of a server other than AWS")
    parser.add_argument("--apply", action="store_true", help="do it; without this, only say what would be done")
    return parser.parse_args()


def connect(arguments: argparse.Namespace) -> Any:
    # Given no key, boto3 would go looking for one.
    if not os.environ.get("AWS_ACCESS_KEY_ID") or not os.environ.get("AWS_SECRET_ACCESS_KEY"):
        sys.exit("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    return boto3.client(
        "s3",
        region_name=arguments.region,
        endpoint_url=arguments.endpoint,
        aws_access_key_id=os.environ["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        aws_session_token=os.environ.get("AWS_SESSION_TOKEN"),
    )


def list_versions(client: Any, bucket: str, prefix: str) -> dict[str, list[Version]]:
    versions = defaultdict(list)
    for page in client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix):
        for kind in ("Versions", "DeleteMarkers"):
            for item in page.get(kind, []):
                if not item["Key"].startswith(prefix + LOCK_FOLDER):
                    versions[item["Key"]].append(Version(item["VersionId"], item["LastModified"], kind != "Versions"))
    return versions


def versions_to_delete(versions: list[Version], time: datetime) -> list[Version]:
    """Those after `time`, if the object existed then."""
    earlier = [version for version in versions if version.written <= time]
    # Of two with the same time, `max` takes the first, which is a version. An object too many does no harm.
    if not earlier or max(earlier, key=lambda version: version.written).is_delete_marker:
        return []
    return [version for version in versions if version.written > time]


def rewind(arguments: argparse.Namespace) -> None:
    client = connect(arguments)
    folder = arguments.prefix.strip("/")
    prefix = folder + "/" if folder else ""
    objects = 0
    for key, versions in list_versions(client, arguments.bucket, prefix).items():
        later = versions_to_delete(versions, arguments.time)
        if not later:
            continue
        objects += 1
        print(ascii(key))
        if arguments.apply:
            for version in later:
                client.delete_object(Bucket=arguments.bucket, Key=key, VersionId=version.id)
    print(f"put back: {objects}" if arguments.apply else f"to put back: {objects}; add --apply to do it")


if __name__ == "__main__":
    try:
        rewind(parse_arguments())
    except (BotoCoreError, ClientError) as error:
        sys.exit(str(error))

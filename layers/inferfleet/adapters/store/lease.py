"""The right to watch one cluster, and the holder's mailbox.

Both are one record, and the lease cannot be given up while there is mail, so no request is missed in a handover.
"""

import time
from collections.abc import Iterable

from botocore.exceptions import ClientError

from inferfleet.adapters.aws.clients import error_code
from inferfleet.adapters.store.records import Records, key
from inferfleet.model.base import Json
from inferfleet.model.resources import Partition

TERM_SECONDS = 30
SUMMONS_SECONDS = 5
_FREE = "(attribute_not_exists(ends) OR ends < :now)"


class LeaseLostError(Exception):
    pass


class Lease:
    def __init__(self, records: Records, cluster_id: str) -> None:
        self._records, self._key = records, key(Partition.CLUSTER.of(cluster_id), "lease")

    def _update(self, expression: str, condition: str | None, **values: str | float | list[str]) -> Json | None:
        """Returns the record as it was before, or None if the condition failed."""
        typed = {
            f":{name}": {"SS": value}
            if isinstance(value, list)
            else {"S" if isinstance(value, str) else "N": str(value)}
            for name, value in values.items()
        }
        try:
            answer = self._records.dynamodb.update_item(
                TableName=self._records.table,
                Key=self._key,
                UpdateExpression=expression,
                ExpressionAttributeValues=typed,
                ReturnValues="ALL_OLD",
                **({"ConditionExpression": condition} if condition else {}),
            )
        except ClientError as error:
            if error_code(error) == "ConditionalCheckFailedException":
                return None
            raise
        return dict(answer.get("Attributes", {}))

    def post(self, names: Iterable[str]) -> bool:
        """Leaves names for the holder, and says whether there is one."""
        before = self._update("ADD mail :names", None, names=sorted(set(names))) or {}
        return float(before.get("ends", {}).get("N", 0)) > time.time()

    def summon(self) -> bool:
        """Whether it falls to the caller to start a holder."""
        now = time.time()
        condition = f"{_FREE} AND (attribute_not_exists(summoned) OR summoned < :lapsed)"
        return self._update("SET summoned = :now", condition, now=now, lapsed=now - SUMMONS_SECONDS) is not None

    def acquire(self, holder: str) -> set[str] | None:
        """Takes the lease and the mail so far, or returns None if another holds the lease."""
        now = time.time()
        change = "SET holder = :holder, ends = :ends REMOVE mail, summoned"
        before = self._update(change, _FREE, holder=holder, ends=now + TERM_SECONDS, now=now)
        return None if before is None else set(before.get("mail", {}).get("SS", []))

    def renew(self, holder: str) -> set[str]:
        """Extends the lease, and takes the mail."""
        change = "SET ends = :ends REMOVE mail"
        before = self._update(change, "holder = :holder", holder=holder, ends=time.time() + TERM_SECONDS)
        if before is None:
            raise LeaseLostError
        return set(before.get("mail", {}).get("SS", []))

    def release(self, holder: str, *, despite_mail: bool = False) -> bool:
        condition = "holder = :holder" + ("" if despite_mail else " AND attribute_not_exists(mail)")
        return self._update("REMOVE holder, ends", condition, holder=holder) is not None

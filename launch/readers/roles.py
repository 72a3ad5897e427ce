"""What a column holds, by its name and values: time, a counter, an id, a label or a sensor."""

import re
import unicodedata
from functools import lru_cache

import numpy as np

# An integer column that rises by 1 in nearly all of this many rows counts them, whatever its name.
MIN_COUNTER_ROWS = 16
# A constant integer of at least this size is an id, whatever its name.
MIN_SERIAL_NUMBER = 10_000

_TIME_WORDS = (
    "date|time|datetime|timestamps?|datum|zeit|uhrzeit|zeitstempel|fecha|hora|heure|tiempo|temps"
    "|tijd|tid|aika|czas|ora|čas|время|дата|時刻|時間|日時|日付|时间|日期"
)
_TIME_NAME = re.compile(
    rf"({_TIME_WORDS}|year|month|day|weekday|hour|minute)"
    r"( ?(s|ms|us|ns|sec|seconds|min|h|utc|stamp|time))?"
)
# Names that a sensor could have too, such as T for temperature.
_AMBIGUOUS_TIME_NAME = re.compile(
    rf"\b({_TIME_WORDS}|t|ts|(sec|second|milli|micro)s?|ms|elapsed|epoch|unix(time)?|utc|uptime|doy"
    r"|created|updated|received|inserted|uploaded|x axis|x value|datenum|m?jd)\b"
)
_COUNTER_NAME = re.compile(
    r"\b(sample|index|reading|step|frame|record|row|line|packet|pkt|scan|tick|count|counter|cnt|seq"
    r"|sequence|seqno|fcnt|entry|id|idx|no|nr|num|number|unnamed)s?\b|^[n#]$"
)
_DEVICE = "sensor|node|mote|channel|device|station|meter|entity|site|location|name|id"
_ID_NAME = re.compile(rf"({_DEVICE})( ?(id|name|no|nr|number))?|.* id")
_METADATA_NAME = re.compile(
    r"\b(id|serial|numer|no|nr|number|code|wmo|wban|usaf|stn|mac|imei|version|firmware"
    r"|lat|latitude|lon|lng|long|longitude|elevation|altitude"
    r"|other|unused|reserved|spare)\b"
)
_LABEL_NAME = re.compile(
    r"(.* )?(class|label|marker|trigger|trig|stim|status|flag|(?<!air )quality|qc|qn"
    r"|annotation)s?( .*)?"
    r"|event( id| code| type)?|sti \d+"
)


@lru_cache
def split_words(name: str) -> str:
    """Return `name` as lower-case words without its unit: `moteID [-]` becomes `mote id`."""
    name = re.split(r"(?<=.)[(\[/]", unicodedata.normalize("NFKC", name))[0]
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def is_time_name(name: str) -> bool:
    """Return whether the name alone makes a column a time."""
    return bool(_TIME_NAME.fullmatch(split_words(name)))


def may_be_time_name(name: str) -> bool:
    """Return whether a column of this name is a time if its values rise."""
    return is_time_name(name) or bool(_AMBIGUOUS_TIME_NAME.search(split_words(name)))


def is_counter_name(name: str) -> bool:
    return bool(_COUNTER_NAME.search(split_words(name)))


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(split_words(name)))


def is_label_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(split_words(name)))


def is_key_name(name: str) -> bool:
    """Return whether a column of this name may identify a row's time or sensor."""
    return may_be_time_name(name) or is_id_name(name)


def is_column_title(cell: str, is_numeric: bool) -> bool:
    """Return whether `cell` is the name of a first column, rather than a value."""
    if is_numeric:
        return is_key_name(cell) or is_counter_name(cell)
    return is_time_name(cell) or is_id_name(cell)


def has_fractions(values: np.ndarray) -> bool:
    return bool((values > np.floor(values)).any())


def has_equal_steps(values: np.ndarray, fraction: float) -> bool:
    """Return whether at least `fraction` of the steps equal one positive step, within 1%."""
    steps = np.diff(values[np.isfinite(values)])
    median = np.median(steps) if len(steps) > 1 else 0
    return bool(median > 0 and np.mean(abs(steps - median) <= 0.01 * median) >= fraction)


def find_exclusion_reason(name: str, values: np.ndarray, is_index: bool = False) -> str | None:
    """Return `constant`, `counter`, `id` or `label` if a numeric column is not a sensor.

    With `is_index`, the column is a counter unless it has fractions.
    """
    values = values[np.isfinite(values)]
    is_constant, words = (values == values[:1]).all(), split_words(name)
    is_serial_number = (values >= MIN_SERIAL_NUMBER).sum() > 1 and not has_fractions(values)
    if is_constant and (is_id_name(name) or _METADATA_NAME.search(words) or is_serial_number):
        return "constant"
    if len(values) < 2 or has_fractions(values):
        return None
    steps = np.diff(values)
    if is_counter_name(name) and has_equal_steps(values, 0.5):
        is_count = "count" in words and np.median(steps) != 1  # Such as a pulse meter's total.
        return None if is_count else "counter"
    if is_index or (len(steps) >= MIN_COUNTER_ROWS and np.mean(steps == 1) >= 0.9):
        return "counter"
    if words.split()[-1:] == ["id"]:
        return "id"
    is_categorical = is_label_name(name) and (
        2 * (steps == 0).sum() > len(steps) or len(np.unique(values)) <= 16
    )
    return "label" if is_categorical else None

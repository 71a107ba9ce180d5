"""What control systems call the field that says whether a reading is good, and what they write in it.

Files and live links share this one table. docs/data-formats.md says which entries come from a manual.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from softgauge.core.text import fold_word


@dataclass(frozen=True)
class Scheme:
    """One system's quality codes."""

    is_good: Callable[[int], bool]
    has_code: Callable[[int], bool] = lambda _: True
    """Whether the system ever writes a code, good or not."""
    distinctive: bool = True
    """Whether no other system uses its good codes for bad readings, as some do 0 and 1."""


def _listed(good: Collection[int], bad: Collection[int]) -> Scheme:
    return Scheme(lambda code: code in good, lambda code: code in good or code in bad, distinctive=False)


def _is_good_ua(code: int) -> bool:
    """The top two of OPC UA's 32 bits give the severity. Some clients print the top one as a sign."""
    return 0 <= code < 2**30


def _has_valid_ua_info_bits(code: int) -> bool:
    """Whether OPC UA allows the low 16 bits: bit 10 must announce bits 0 to 9, and five bits are reserved."""
    return not code & 0x3860 and bool(code & 0x400 or not code & 0x3FF)


def _may_be_ua(code: int) -> bool:
    return abs(code) >= 2**16 or _has_valid_ua_info_bits(code)


# Bits 6 and 7 give the quality. Both set is good; Siemens also uses bit 7 alone, which OPC leaves unused.
_OPC_DA = Scheme(lambda code: code & 0x80 > 0, lambda code: 0 <= code < 2**16)
_OPC_UA = Scheme(_is_good_ua, _may_be_ua, distinctive=False)
# Under OPC UA's own name for the field, only OPC DA's single byte and its bit 6 show another system.
_STATUS_CODE = Scheme(_is_good_ua, lambda code: _may_be_ua(code) or (code > 0xFF and not code & 0x40))
_AVEVA = _listed(good=(0, 133), bad=(1, 16))
_AVEVA_DETAIL = Scheme(lambda code: code in (44, 150, 151) or code & 0xC0 == 0xC0)
_ASPEN = _listed(good=(0, 4), bad=(1, 2, 5, 6))
_CITECT = _listed(good=(3,), bad=(0, 1))
_PERCENT = Scheme(lambda code: code == 100, lambda code: -1 <= code <= 100)
_IGNITION = Scheme(lambda code: 192 <= code < 256)
_ONE_IS_GOOD = Scheme(lambda code: code == 1)
_ZERO_IS_GOOD = Scheme(lambda code: code == 0)
_ANY_SYSTEM = (_AVEVA, _ASPEN, _OPC_UA, _CITECT, _PERCENT, _OPC_DA)

SCHEMES: Mapping[str, tuple[Scheme, ...]] = {
    name: schemes
    for names, schemes in (
        (
            "quality q qual qc qualitycode qualityflag dataquality qf qflag flag status sts "
            "qualität qualitätscode calidad qualidade qualité 质量 质量戳 品質 качество",
            _ANY_SYSTEM,
        ),
        ("statuscode", (_STATUS_CODE, *_ANY_SYSTEM)),
        ("opcquality", (_OPC_DA,)),
        ("qualitydetail", (_AVEVA_DETAIL,)),
        ("dataintegrity", (_IGNITION,)),
        ("qstatus qlevel iptrendqstatus iptrendqlevel ipinputquality", (_ASPEN,)),
        ("confidence conf percentgood", (_PERCENT,)),
        ("good isgood valid isvalid validity", (_ONE_IS_GOOD,)),
        ("questionable isquestionable bad isbad invalid", (_ZERO_IS_GOOD,)),
    )
    for name in names.split()
}
"""By a field's name, as `fold_word` spells it: the systems that it may come from, the likeliest first."""

ALSO_TAGS = frozenset(["q", "qc", "flag", "status", "sts", "conf"])
"""Names of quality fields that a tag may have too, such as a flow Q or a pump's status."""

_GOOD_WORD = re.compile(r"good|valid|normal|gut|buen|bom|boa|bon|好|良好|正常|хорош|(ok|okay|g)$")
_BAD_WORD = re.compile(
    r"bad|uncertain|doubtful|questionable|suspect|stale|invalid|notgood|schlecht|mal[oa]|坏|плох"
)
_BAD_LETTERS = frozenset("bdesu")
"""FactoryTalk's statuses. It leaves that of a good reading blank."""
_STATUS_PARTS = ("code", "value", "body", "symbol", "name")
"""Where a status that is an object has its code or its word: in OPC UA's JSON, and in node-opcua's."""
_BOOLEANS = {"true": 1, "yes": 1, "wahr": 1, "false": 0, "no": 0, "falsch": 0}


def code_of(cell: object) -> int | None:
    """A cell or field as a whole number, if it is one. It may be in hexadecimal, as `0xC0` or `16#C0`."""
    text = str(cell).strip().casefold()
    if re.fullmatch(r"(0x|16#)[0-9a-f]{1,8}", text):
        return int(text.replace("16#", ""), 16)
    text = re.sub(r"[,\s](?=\d{3}\b)", "", text)  # A spreadsheet may group the thousands.
    return int(float(text)) if re.fullmatch(r"-?\d{1,10}(\.0+)?", text) else None


def flag_key(flag: object) -> int | str:
    """The form in which flags are compared, so that 192 is `0xC0`, and `OK` is `ok`."""
    code = code_of(flag)
    return fold_word(str(flag)) if code is None else code


def word_is_good(name: str, word: str) -> bool | None:
    """Whether a word means good in a field of this name. None if the word is not known."""
    with_code = re.search(r"\((0x[0-9a-fA-F]{1,8})\)\s*$", word)  # Telegraf's `OK (0x0)`.
    word = fold_word(word)
    if _BAD_WORD.match(word) or word in _BAD_LETTERS:
        return False
    if with_code:
        return not marks_bad("statuscode", with_code[1])
    if word in _BOOLEANS:
        return _BOOLEANS[word] != (SCHEMES.get(name) == (_ZERO_IS_GOOD,))
    return True if _GOOD_WORD.match(word) else None


def is_unmistakable(cells: Collection[str]) -> bool:
    """Whether these are quality flags whatever their name, as a pump's status or an ore's grade are not."""
    codes = [code for code in map(code_of, cells) if code is not None]
    if len(codes) < len(cells):
        words = set(map(fold_word, cells))
        only_flags = "bad" in words and all(word_is_good("", word) is not None for word in words)
        return only_flags or any(word.startswith(("good", "uncertain")) for word in words)
    if all(map(_may_be_ua, codes)):
        return any(abs(code) >= 2**30 and _has_valid_ua_info_bits(code) for code in codes)
    # OPC DA's two lowest bits are set only at a limit, so its usual codes are multiples of 4.
    return 192 in codes or (128 in codes and not any(code % 4 for code in codes))


def scheme_of(name: str, counts: Mapping[int, int], good_is_known: bool = False) -> Scheme | None:
    """The system that wrote these codes, which are given with their numbers of rows. None if it is unclear.

    With `good_is_known`, the user or a word has said what is good. The name's most general scheme then
    stands in, since it takes no code for good that systems disagree about.
    """
    schemes = SCHEMES.get(name, _ANY_SYSTEM)
    if good_is_known:
        return schemes[-1]
    for scheme in schemes:
        good_rows = sum(count for code, count in counts.items() if scheme.is_good(code))
        # Systems disagree about 0 and 1, so such a scheme must find at least half the readings good.
        is_plausible = good_rows if scheme.distinctive else 2 * good_rows >= sum(counts.values())
        bad_throughout = scheme is _OPC_DA and all(code and not code % 4 for code in counts)
        if all(map(scheme.has_code, counts)) and (len(schemes) == 1 or is_plausible or bad_throughout):
            return scheme
    return None


def marks_bad(name: str, value: object) -> bool:
    """Whether a field of a message, such as `"quality": 24`, says that the reading beside it is not good.

    One message cannot show which system wrote it, so a code that systems disagree about counts as bad:
    0 is good only under a name that settles it, such as `StatusCode`. Other fields mark nothing.
    """
    name = fold_word(name)
    if name not in SCHEMES or value is None or value == "":
        return False
    if isinstance(value, Mapping):
        return _object_marks_bad(name, {fold_word(field): part for field, part in value.items()})
    code = code_of(value)
    if name in ALSO_TAGS:  # Only what no tag would hold counts.
        if name in ("q", "qc") and (value is False or code == 0):
            return True
        return bool(_BAD_WORD.match(fold_word(str(value)))) or abs(code or 0) >= 2**30
    if code is None:
        return not word_is_good(name, str(value))
    if SCHEMES[name] is _ANY_SYSTEM and code & ~0x380 == 0x400:
        return False  # OPC UA's Good, at a limit or with an overflow.
    schemes = {"statuscode": (_STATUS_CODE, _OPC_DA)}.get(name, SCHEMES[name])
    clear = [scheme for scheme in schemes if scheme.distinctive or len(schemes) == 1]
    return not any(scheme.has_code(code) and scheme.is_good(code) for scheme in clear)


def _object_marks_bad(name: str, parts: Mapping[str, object]) -> bool:
    """For a status such as {"Code": 2147483648, "Symbol": "Bad"}. OPC UA leaves both out when it is Good."""
    given = [parts[part] for part in _STATUS_PARTS if parts.get(part) not in (None, "")]
    if not given:
        return name not in ALSO_TAGS and (bool(parts) or name != "statuscode")
    return any(marks_bad("statuscode" if "symbol" in parts else name, part) for part in given)

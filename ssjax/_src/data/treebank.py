"""Caption tokens, as the official COCO scorer makes them: Penn Treebank rules, in lower case.

The scorer runs a Java lexer and drops punctuation. This is a lexer of the same kind, in which the
longest match wins, with rules written from that program's observed output. `docs/scores.md` gives
the measured agreement.
"""

# ruff: noqa: RUF001 - the rules are about look-alike quotes and dashes.

import functools
import re

# No rule sees more characters than this, which keeps the time linear on any input.
_WINDOW = 128

_MARK = r"(?!\w)[\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0981-\u0d63\u0e31-\u0e4e]"
_LETTER = rf"(?:[^\W\d_²³¹¼-¾⁰-₉⅐-↏]|{_MARK}|&[aeiou](?:acute|grave|uml);)"
_ALNUM = rf"(?:{_LETTER}|\d)"
_APOSTROPHE = r"(?:['’\x92]|&apos;)"
_ANY_APOSTROPHE = r"(?:['’\x92`‘\x91]|&apos;)"
_CLITIC = rf"{_APOSTROPHE}(?:[msd]|re|ve|ll)"
_NEGATION = rf"n{_ANY_APOSTROPHE}t"
_WORD = rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*"
_PART = rf"(?:[dol]{_ANY_APOSTROPHE}{_ALNUM})?{_ALNUM}+"
_COMPOUND = rf"{_PART}(?:[-_‐‑]{_PART})*"
_INITIALS = r"[a-z](?:\.[a-z])+"
_HYPHENATED = rf"[a-z0-9][a-z0-9.,]*(?:-(?:{_INITIALS}\.|[a-z0-9]+))+"
_CAPITALS = r"(?-i:[A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+)"
_SLASHED_PART = r"[a-z0-9]+(?:-[a-z]+){0,2}"
_ADDRESS = r'[^"<>|(){} ]'

# These keep their full stop. The closing ones may end a sentence, so a next word is not joined on.
_TITLES = (
    "adj|adm|adv|alex|assoc|asst|attys?|ave|brig|capt|cf|cie|cmdr|col|comdr|cpl|dept|det|drs?|elec|"
    "ens|ft|gen|govs?|hon|insp|invt|jos|lieut|lt|maj|messrs|mfg|mlle|mme|mrs?|ms|msgr|mt|mtg|natl|"
    "pfc|ph|pres|profs?|pvt|reps?|rev|sens?|sfc|sgt|spc|ste?|supts?|treas|vs|wm"
)
_CLOSING = (
    "al|ala|apr|ariz|assn|aug|bancorp|bhd|bldg|blvd|bros|calif|co|colo|conn|corp|cos|ct|dak|dec|"
    "esq|est|etc|ext|feb|fla|fri|ga|inc|ind|intl|jan|jr|jul|jun|kans?|ky|ltd|mar|md|mich|minn|mo|"
    "mon|mont|neb|nev|nov|oct|okla|penn|plc|pp?t[ye]s?|rd|rt|sept?|seq|sq|sr|sys|tel|tenn|thu|"
    r"thurs|tues?|univ|va|vt|wed|wisc?|wyo|(?:ph|ed)\.d|"
    "(?-i:Ark|Az|Del|Ill|La|Mass|Miss|Ore|Pa|Tex|Wash)"
)

# A rule's first group, where it has one, is the token; the rest is context that counts towards
# the length of the match and is read again. Of equally long matches the first wins.
_RULES = tuple(
    re.compile(rule, re.IGNORECASE)
    for rule in (
        # Words that split, and their second halves.
        r"(can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))(?:not|na|ta|me)",
        r"('t)(?:is|was)",
        rf"({_WORD}){_CLITIC}",
        rf"([a-z]*[a-mo-z]){_NEGATION}",
        rf"({_CLITIC}|{_NEGATION})(?:[^a-z]|$)",
        rf"(?!'){_CLITIC}",
        # Words.
        _WORD,
        _COMPOUND,
        _HYPHENATED,
        _CAPITALS,
        rf"{_SLASHED_PART}(?:/{_SLASHED_PART}){{1,2}}",
        r"c\+\+|[cf]#|pro-|anti-",
        # Words that keep an apostrophe.
        rf"{_APOSTROPHE}(?:n{_APOSTROPHE}|em|till?|cause|[2-9]0s)",
        rf"({_APOSTROPHE}(?:n|\d\d)) ",
        rf"(?:[ldj]|ol|somethin|dunkin){_APOSTROPHE}",
        rf"(y{_APOSTROPHE}){_LETTER}",
        rf"(?-i:[A-HJ-XZn]){_ANY_APOSTROPHE}{_LETTER}{{2,}}",
        rf"{_LETTER}+[aeiouy]{_ANY_APOSTROPHE}(?-i:[aeiouA-Z]){_LETTER}*",
        r"c'mon|e'er|ev'ry|li'l|nat'l|nor'easter|s'mores|o'o",
        # Words that keep a full stop.
        rf"((?:{_CLOSING})\.).{{0,2}}",
        rf"(?:{_TITLES}|{_INITIALS}|[a-z])\.",
        r"((?:art|ca|figs?|nos?|op|pp|prop)\.) ?\d",
        rf"((?:{_WORD}|{_COMPOUND}|{_HYPHENATED}|{_CAPITALS})\.)[,;:]",
        # Numbers.
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}",
        r"(?:\d{1,4}-)?\d{1,4}/\d{1,4}",
        r"(?-i:[A-Z]*)\$",
        # Markup (`<unk>` is such a tag), addresses and file names.
        r"</?[a-z][a-z0-9:._-]*/?>|&(?:amp|lt|gt|quot|apos|nbsp|[mn]dash|#\d+);",
        rf"https?://{_ADDRESS}+(?![.!?,-]){_ADDRESS}",
        rf"[a-z0-9]{_ADDRESS}*@{_ADDRESS}*(?!\.){_ADDRESS}",
        rf"({_ALNUM}+(?:\.{_ALNUM}+)*\.(?:bmp|docx?|gif|html?|jpe?g|pdf|png|txt|zip))[ .?!,]",
        rf"#{_LETTER}+|@[a-z_][a-z0-9_]*",
        # Punctuation.
        r"-[lr][rsc]b-",
        r"(?-i:([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9])",
        r"[\^=~<>'-]_[\^=~<>'-]",
        r"\.{3,}|-+|[?!]+|\*+|#+|@+|_+|<<|>>|''",
        r".",
    )
)

_SPELLINGS = {
    "(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-",
    "£": "#", "€": "$", "¤": "$", "¢": "cents", "&lt;": "<", "&gt;": ">",
    "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3",
}  # fmt: skip
# Punctuation, and what the official lexer has no rule for: controls, emoji and the like.
_DROPPED = re.compile(
    r"""\.+|-{1,4}|''|&(?:quot|apos|nbsp|[mn]dash);|['"`?!,:;«»‹›‘’‛“”‐-―…]"""
    r"|[\x00-\x20\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ud800-\uf8ff\ufe00-\ufeff]"
    r"|[\ufff0-\U0010ffff]"
)
_CONTRACTION = re.compile(f"{_CLITIC}|{_NEGATION}")

# The two rules that look past a space: "No. 5" keeps its stop, and an initial before a word that
# usually opens a sentence loses it.
_OPENERS = (
    "A|About|According|Additionally|After|An|As|At|But|Earlier|He|Her|Here|However|If|In|It|Last|"
    r"Many|More|Mr\.|Ms\.|Now|Once|One|Other|Our|She|Since|So|Some|Such|That|The|Their|Then|There|"
    "These|They|This|We|What|When|While|Yet|You"
)
_OPENER = re.compile(rf"(?=[A-Z])(?i:{_OPENERS})")


def tokenise(text: str) -> list[str]:
    """Splits a caption into lower-case tokens and drops its punctuation.

    `The man's dog (a pug) can't swim.` gives `the man 's dog -lrb- a pug -rrb- ca n't swim`.
    """
    chunks = text.split()
    tokens: list[str] = []
    for index, chunk in enumerate(chunks, 1):
        following = ""
        if chunk[-1] == "." and index < len(chunks):
            following = _kind(chunks[index])
        tokens += _chunk_tokens(chunk, following)
    return tokens


def _kind(chunk: str) -> str:
    """A stand-in for the next chunk, with as few values as the rules can tell apart."""
    return "0" if chunk[0].isdecimal() else "A" if _OPENER.fullmatch(chunk) else ""


@functools.lru_cache(maxsize=1 << 17)
def _chunk_tokens(chunk: str, following: str) -> tuple[str, ...]:
    chunk = chunk.replace("\xad", "")
    text = f"{chunk} {following}"
    tokens = []
    start = 0
    while start < len(chunk):
        matches = (rule.match(text, start, start + _WINDOW) for rule in _RULES)
        longest = max(filter(None, matches), key=re.Match.end)
        token = longest[longest.lastindex or 0]
        start += len(token)
        if following == "A" and start == len(chunk) and re.fullmatch(r"[A-Za-z]\.", token):
            token = token[0]
        if not _DROPPED.fullmatch(token):
            tokens.append(_spell(token.lower()))
    return tuple(tokens)


def _spell(token: str) -> str:
    if _CONTRACTION.fullmatch(token):
        return re.sub(_APOSTROPHE, "'", token)
    if token in _SPELLINGS:
        return _SPELLINGS[token]
    return token.replace("&amp;", "&").replace("(", "-lrb-").replace(")", "-rrb-")

"""Seven kinds of garment detail, as patterns over H&M's English.

The patterns come from reading hm's training descriptions. They are the independent check on the detector of details,
so nothing under poet/ may import or copy them.
"""

import re

# Words that end a noun's run of adjectives, so that "short dress with sleeves" says nothing about the sleeves.
NOT_ADJECTIVES = (
    r"a|an|the|and|with|at|in|on|of|to|for|that|"
    r"dress|top|blouse|shirt|jumper|cardigan|jacket|coat|skirt|trousers|jeans|"
    r"sleeves|legs|waist|shoulders|pockets?|collar|hood|hem|fit|straps|\w*-?neck\w*"
)
ADJECTIVE = rf"(?!(?:{NOT_ADJECTIVES})[, ])[\w/-]+,? "
GARMENT = (
    r"(?:t-|sweat|over|night|trench|jump|play)?"
    r"(?:dress|skirt|kaftan|tunic|top|blouse|shirt|jumper|hoodie|cardigan|jacket|blazer|coat|parka|suit|"
    r"trousers|jeans|jeggings|leggings|tights|joggers|chinos|dungarees|shorts|legs)"
)


def _before(adjective: str, noun: str) -> str:
    """Return a pattern for an adjective among those of a noun, as "long" is in "long, wide puff sleeves"."""
    return rf"(?:{adjective}),? (?:{ADJECTIVE}){{0,3}}{noun}"


def _sleeves(adjective: str) -> str:
    return rf"{_before(adjective, 'sleeves')}|(?:{adjective})[ -]sleeved?"


def _neck(adjective: str) -> str:
    return rf"(?:{adjective})(?:,? (?:{ADJECTIVE}){{0,2}}|-)?neck(?:line|ed)?"


def _waist(adjective: str) -> str:
    return rf"{_before(adjective, 'waist')}|(?:{adjective})[ -](?:waist|waisted|rise)"


def _legs(adjective: str) -> str:
    return rf"{_before(adjective, 'legs')}|(?:{adjective})-leg(?:ged)?"


def _length(adjective: str) -> str:
    # A neckline may stand between the length and the garment: "short, V-neck dress".
    return rf"(?:{adjective}),? (?:{ADJECTIVE}|\S+-neck(?:ed)?,? ){{0,4}}{GARMENT}"


def _front(fastener: str) -> str:
    return rf"(?:{fastener})(?: fastening| placket)? (?:down|at) the front"


PATTERNS = {
    "sleeve length": {
        "sleeveless": r"sleeveless|no sleeves",
        "short": _sleeves("short"),
        "elbow": _sleeves("(?:elbow|half)-length"),
        "three-quarter": _sleeves("(?:3/4|three-quarter)(?:-length)?"),
        "long": _sleeves("long"),
    },
    "sleeve cut": {
        "puff": _sleeves("puff(?:ed)?"),
        "balloon": _sleeves("balloon"),
        "raglan": _sleeves("raglan"),
        "cap": _sleeves("cap"),
        "dolman": _sleeves("dolman|batwing"),
        "butterfly": _sleeves("butterfly|flutter"),
        "trumpet": _sleeves("trumpet|flared|bell"),
    },
    "neckline": {
        "V": _neck("v|v-shaped(?! opening)"),
        "round": _neck("round|rounded|crew"),
        "square": _neck("square"),
        "polo": _neck("polo|turtle|roll"),
        "boat": _neck("boat"),
        "sweetheart": _neck("sweetheart"),
        "scoop": _neck("scoop|ballerina"),
        "cowl": _neck("cowl|draped"),
        "halter": _neck("halter"),
        "off the shoulder": r"off-the-shoulder",
        "one shoulder": r"one-shoulder",
    },
    "waist": {"high": _waist("high"), "regular": _waist("regular|normal|mid"), "low": _waist("low")},
    "leg": {
        "skinny": _legs("skinny"),
        "slim": _legs("slim"),
        "straight": _legs("straight(?:-cut)?"),
        "tapered": _legs("tapered") + r"|legs that taper",
        "wide": _legs("wider?"),
        "flared": _legs("flared|bootcut"),
    },
    "length": {
        "short": _length("short|mini|cropped"),
        "knee": _length("knee-length"),
        "calf": _length("calf-length|midi|3/4-length"),
        "long": _length("ankle-length|full-length|floor-length|maxi|long"),
    },
    "front fastening": {
        "buttons": _front("buttons?") + r"|(?:single|double)-breasted",
        "zip": _front("zip") + r"|zip-through",
        "press-studs": _front("press-studs?"),
        "hooks": _front("hook-and-eye(?: fasteners?)?"),
        "wrapover": _front("wrapover") + r"|wrapover front",
        "none": r"no (?:buttons|fasteners)",
    },
}
COMPILED = {
    kind: {value: re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE) for value, pattern in values.items()}
    for kind, values in PATTERNS.items()
}


def stated_values(text: str) -> dict[str, set[str]]:
    """Return the values that a description states, for each kind of which it states any."""
    stated = {
        kind: {value for value, pattern in values.items() if pattern.search(text)} for kind, values in COMPILED.items()
    }
    return {kind: values for kind, values in stated.items() if values}

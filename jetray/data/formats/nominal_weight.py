"""Selection of the nominal event weight from a generator's weight names."""

import re
from collections.abc import Sequence

# Rivet's convention: the empty name, or else the first of these in any letter case.
_STANDARD_NAMES = ("weight", "default", "nominal", "0")
# Matched against names without punctuation. Pythia 8.2 calls its nominal weight "Baseline".
_SYNONYM = re.compile(
    r"(weights?)?(nominal|nom|default|central|baseline)(weight)?|(event|evt|gen|mc)weight"
)
_NUMBER = r"\d++(?:\.\d*+)?(?:e[-+]?\d++)?"
_MERGING_SCALE = re.compile(rf"weight_merging=({_NUMBER})")
_SCALE_FACTOR = re.compile(rf"(?:mu_?[rf]|renscfact|facscfact)[ =:_]*+({_NUMBER})")
_PDF_MEMBER = re.compile(r"(?:lha)?pdf[ =:_]*+\d++")
# Scale, PDF and shower variations; Sherpa's counters; the prefixes of the weight name standard.
_NOT_NOMINAL = re.compile(
    r"mu_?[rf]|scale|scfact|pdf|member|alphas|alps|merging|[if]sr|hdamp|rwgt|reweight|var|sys"
    r"|(up|down|dn|hi|high|lo|low)$|(^|[\W_])(up|down|aux|extra|irreg)([\W_]|$)"
    r"|trials|normali[sz]ation|me_?weight|me_?only|userhook|count|(^|_)(n_?events|sum|type)"
)


def select_nominal_weight(names: Sequence[str]) -> int | None:
    """Return the index of the nominal weight in `names`, or None if the names do not determine it.

    The position of a name is no evidence, because HepMC 2 sorts names. In order of precedence:
    a standard name, a synonym of one, the weight with unit scale factors, and the only name that
    is neither a variation nor a counter.
    """
    keys = [name.strip().lower() for name in names]
    if "" in keys:
        return keys.index("")
    standard_index = next((i for i, key in enumerate(keys) if key in _STANDARD_NAMES), None)
    merging_scales = {
        index: float(match[1])
        for index, key in enumerate(keys)
        if (match := _MERGING_SCALE.fullmatch(key))
    }
    # In MadGraph's merged samples, "Weight" is the weight before the merging veto.
    is_merged = any(merging_scales.values())
    if standard_index is not None and not (is_merged and keys[standard_index] == "weight"):
        return standard_index
    candidates = list(merging_scales) or _find_synonyms(keys) or _find_central_scale_weights(keys)
    if not candidates:
        candidates = [index for index, key in enumerate(keys) if not _NOT_NOMINAL.search(key)]
    return candidates[0] if len(candidates) == 1 else None


def _find_synonyms(keys: Sequence[str]) -> list[int]:
    return [
        index for index, key in enumerate(keys) if _SYNONYM.fullmatch(re.sub(r"[\W_]", "", key))
    ]


def _find_central_scale_weights(keys: Sequence[str]) -> list[int]:
    """Return the indices of names such as `MUR1_MUF1_PDF261000`, which vary nothing."""
    central_members: dict[int, list[str]] = {}
    varied_members = []
    for index, key in enumerate(keys):
        factors = [float(factor) for factor in _SCALE_FACTOR.findall(key)]
        remainder = _PDF_MEMBER.sub("", _SCALE_FACTOR.sub("", key)).strip(" _,")
        if len(factors) != 2 or remainder:
            continue
        if factors == [1, 1]:
            central_members[index] = _PDF_MEMBER.findall(key)
        else:
            varied_members.append(_PDF_MEMBER.findall(key))
    # Generators vary the scales around the nominal PDF member only.
    matches = [index for index, member in central_members.items() if member in varied_members]
    return matches or list(central_members)

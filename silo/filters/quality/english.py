"""The chunks of English that the splitter does not treat by its rules. They are spaCy's, as far as text has them."""

from collections.abc import Iterator
from itertools import product
from string import ascii_lowercase

_ABBREVIATED = """
    Adm Ak Ala Apr Ariz Ark Aug Bros Calif Co Colo Conn Corp D.C Dec Del Dr E.G E.g Feb Fla Ga Gen Gov I.E I.e Ia Id
    Ill Inc Ind Jan Jr Jul Jun Kan Kans Ky La Ltd Mar Mass Md Messrs Mich Minn Miss Mo Mont Mr Mrs Ms Mt N.C N.D N.H
    N.J N.M N.Y Neb Nebr Nev Nov Oct Okla Ore Pa Ph.D Prof Rep Rev S.C Sen Sep Sept St Tenn Va Wash Wis a.m co e.g i.e
    p.m v.s vs
"""
_WHOLE = """
    '' 's 'S ‘s 'd 'll 're 'em 'bout 'cause 'Cause doin' goin' nothin' somethin' ol' ma'am o'clock and/or w/o C++ :)
    :)) :))) :( :(( :-) :-)) :-( ;) ;-) ;D (: (; ): :'( :') :* :/ :-/ :0 :1 :3 :> :D :-D :O :o :P :p :-P :X :x :] :|
    :} [: [= ]= =) =( =/ =3 =D (= 8) 8D <3 </3 ^_^ -_- 0.0 o.O \\n \\t
"""
_SPLIT = "can|not gon|na got|ta let|'s c'm|on y'|all"
_PRONOUNS = "i you he she it we they"
_ASKING_AND_POINTING = "who what when where why how there that this these those"
_NEGATED = "ai are ca could dare did do does had has have is may might must need ought sha should was were wo would"
_WITH_HAVE = "could might must not should would"
_ARE_WORDS = {"ill", "its", "hell", "shell", "shed", "were", "well", "whore", "lets"}
"""Without their apostrophe these are other words, and stay whole."""


def exceptions() -> list[tuple[str, ...]]:
    """Lists each exception as its tokens."""
    found: list[tuple[str, ...]] = [(f"{start}.",) for start in (*_ABBREVIATED.split(), *ascii_lowercase, *"äöü")]
    found += [(chunk,) for chunk in _WHOLE.split()]
    found += [(str(hour), half) for hour, half in product(range(1, 13), ("a.m.", "am", "p.m.", "pm"))]
    found += [("°", scale, ".") for scale in "CFKcfk"]
    for first, *rest in _contractions():
        found += [(start, *rest) for start in (first, first.capitalize())]
        bare = [token.replace("'", "") for token in (first, *rest)]
        if "".join(bare) not in _ARE_WORDS and first != "c'm":
            found += [(start, *bare[1:]) for start in (bare[0], bare[0].capitalize())]
    found += [tuple(token.replace("'", "’") for token in tokens) for tokens in found]
    return list(dict.fromkeys(found))


def _contractions() -> Iterator[tuple[str, ...]]:
    yield from (tuple(written.split("|")) for written in _SPLIT.split())
    yield "i", "'m"
    for subject in (*_PRONOUNS.split(), *_ASKING_AND_POINTING.split()):
        for verb in ("'ll", "'d"):
            yield subject, verb
            yield subject, verb, "'ve"
        if subject not in ("i", "you", "we", "they", "these", "those"):
            yield subject, "'s"
        if subject not in ("he", "she", "it", "that", "this"):
            yield subject, "'ve"
            yield from [(subject, "'re")] if subject != "i" else []
    for verb in _NEGATED.split():
        yield verb, "n't"
        yield verb, "n't", "'ve"
    yield from ((verb, "'ve") for verb in _WITH_HAVE.split())

"""Four keyword routers that stand in for models in the support-triage example.

Each one scores the queues by the word stems it finds in the ticket. It answers with the best queue, or
hedges with "<best> or <second best>" when the two are close. The vocabulary and the candidate's word
limit were tuned on the example tickets, so the scores there say nothing about unseen tickets.
"""

import re

# Stems that all but name a queue. A stem matches at the start of a word, and "_" stands for a space.
STRONG = {
    "refund": "refund return reimburs money_back send_it_back repay",
    "billing": "charge invoice bill payment receipt fee_ declined",
    "shipping": "deliver ship track courier dispatch carrier customs transit",
    "account": "account password login profile unsubscrib username membership",
    "technical": "app_ crash error browser website bug cache captcha",
    "product": "warranty manual instructions stock dimensions material waterproof",
}

# Stems that only hint at a queue.
WEAK = {
    "refund": "back cancel credit money exchange label withdraw",
    "billing": "card pay paid bank price tax discount coupon statement debit owe instalment reminder",
    "shipping": "parcel package arriv address box driver missing pickup express when",
    "account": ("member sign email data details locked access newsletter settings consent delete privacy code"),
    "technical": (
        "page screen load button site click install freez search notification phone sync "
        "basket reload loop laptop tablet menu image upload"
    ),
    "product": (
        "size fit safe wash weight spare repair compatible recommend colour made assembl warm "
        "clean battery difference oil"
    ),
}

GERMAN = {
    "refund": "erstatt retoure zurück",
    "billing": "rechnung zahlung abgebucht",
    "shipping": "paket liefer",
    "account": "konto passwort",
    "technical": "fehler seite",
    "product": "garantie größe",
}

MORE_GERMAN = {
    "refund": "rücksend rückgabe widerruf geld stornier",
    "billing": "abbuch lastschrift mahnung gutschein kreditkarte gebühr",
    "shipping": "versand sendung zustell abhol spedition",
    "account": "anmeld profil kündig mitgliedschaft daten",
    "technical": "webseite stürzt absturz lädt warenkorb",
    "product": "ersatzteil anleitung waschen wasserdicht maße",
}

# With no evidence either way, a ticket is most likely a question about an item.
TIE_ORDER = ("product", "technical", "shipping", "refund", "billing", "account")

# Stem tables, each with the points that one match earns.
Vocabulary = tuple[tuple[dict[str, str], int], ...]
FULL_VOCABULARY: Vocabulary = ((STRONG, 3), (WEAK, 2), (GERMAN, 3))
MARGIN = 2


def _route(ticket: str, vocabulary: Vocabulary, max_words: int | None = None) -> str:
    """Name the best queue, or the best two when the lead is less than `MARGIN` points."""
    words = re.findall(r"\w+", ticket.lower())[:max_words]
    text = f"_{'_'.join(words)}_"
    scores = dict.fromkeys(TIE_ORDER, 0)
    for stems_by_queue, weight in vocabulary:
        for queue, stems in stems_by_queue.items():
            scores[queue] += weight * sum(f"_{stem}" in text for stem in stems.split())
    best, second = sorted(TIE_ORDER, key=lambda queue: -scores[queue])[:2]
    return best if scores[best] - scores[second] >= MARGIN else f"{best} or {second}"


def production(ticket: str) -> str:
    """The current model: reads the whole ticket and knows a little German."""
    return _route(ticket, FULL_VOCABULARY)


def candidate(ticket: str) -> str:
    """The new, cheaper model: reads only the start of the ticket."""
    return _route(ticket, FULL_VOCABULARY, max_words=13)


def previous(ticket: str) -> str:
    """Last year's model: knows only the most obvious English words."""
    return _route(ticket, ((STRONG, 3),))


def bilingual(ticket: str) -> str:
    """The next model: production with more German."""
    return _route(ticket, (*FULL_VOCABULARY, (MORE_GERMAN, 3)))

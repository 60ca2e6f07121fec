"""The worked example for prompts, with invented people and towns."""

from pipeline.envs.searchqa.corpus import Passage
from pipeline.envs.searchqa.question import Question

QUESTION = Question(
    "example",
    "In which town was the founder of Quillmere Press born?",
    "example",
    "2hop",
    ["Brackenholt"],
    [],
)
RESULTS = {
    "founder Quillmere Press": [
        Passage("Quillmere Press", "Quillmere Press is a map publisher founded by Odile Varnack."),
        Passage("Quillmere", "Quillmere is a lake with two islands."),
    ],
    "Odile Varnack born": [
        Passage("Odile Varnack", "Odile Varnack was a printer, born in Brackenholt."),
        Passage("Varnack Prize", "The Varnack Prize is given for atlases."),
    ],
}
SCRIPT = [
    ("I first need to know who founded the press.", "search[founder Quillmere Press]"),
    ("The founder is Odile Varnack, so I need her birthplace.", "search[Odile Varnack born]"),
    ("She was born in Brackenholt, which is the town asked for.", "answer[Brackenholt]"),
]

"""One synthetic WebShop episode, in each log format."""

TASK = "Find me a café mug with color: red, and price lower than 20.00 dollars"
HEADER = f"Instruction: [SEP] {TASK} [SEP] Back to Search"
SEARCH = f"WebShop [SEP] Instruction: [SEP] {TASK} [SEP] Search"
RESULTS_PAGE_1 = (
    f"{HEADER} [SEP] Page 1 (Total results: 12) [SEP] Next > [SEP] B000000001 [SEP] Plate [SEP] $3.0"
)
RESULTS_PAGE_2 = (
    f"{HEADER} [SEP] Page 2 (Total results: 12) [SEP] < Prev [SEP] Next > [SEP] B000000011 [SEP] Cup [SEP] $4.0"
    " [SEP] B000000012 [SEP] Mug [SEP] $5.0"
)
PRODUCT = (
    f"{HEADER} [SEP] < Prev [SEP] color [SEP] red [SEP] blue [SEP] Mug [SEP] Price: $5.0 [SEP] Rating: N.A."
    " [SEP] Description [SEP] Features [SEP] Reviews [SEP] Buy Now"
)
DETAIL = f"{HEADER} [SEP] < Prev [SEP] Holds tea."
DONE = "Thank you for shopping with us! [SEP] Your score (min 0.0, max 1.0) [SEP] 0.75 [SEP] Reward Details"

# Page and action, then the page kind, validity, event, subject and rank that they imply.
STEPS = [
    (SEARCH, "search[Red mug]", "search", True, "search", "red mug", None),
    (RESULTS_PAGE_1, "click[B000000012]", "results", False, None, None, None),
    (RESULTS_PAGE_1, "click[Next >]", "results", True, "paginate", None, None),
    (RESULTS_PAGE_2, "click[b000000012]", "results", True, "open", "B000000012", 12),
    (PRODUCT, "click[Features]", "product", True, "read", None, None),
    (DETAIL, "click[< Prev]", "detail", True, "back", None, None),
    (PRODUCT, "click[color]", "product", False, None, None, None),
    (PRODUCT, "click[red]", "product", True, "option", None, None),
    (PRODUCT, "click[Buy Now]", "product", True, "buy", None, None),
]
THOUGHT = "This fits."


def make_chat(
    keys=("from", "value"), roles=("human", "gpt"), page="{}", reply="Thought:\n{}\n\nAction:\n{} ", end=()
):
    texts = ["Shop. Reply as\nThought: ...\nAction: click[something]", "Ok."]
    for text, action, *_ in STEPS:
        texts += [page.format(text), reply.format(THOUGHT, action)]
    return [{keys[0]: roles[index % 2], keys[1]: text} for index, text in enumerate([*texts, *end])]


AGENTTRAJ = {"item_id": "webshop_7", "conversations": make_chat()}

REACT = f"""-----------------
4
Action: reset
Observation: 
Webshop 
Instruction:  
{TASK} 
[Search] 

Action: search[red mug]
Observation: 
[Back to Search] 
Page 1 (Total results: 50) 
[Next >] 
[B000000001] 
Plate 
$3.0 

Action: click[Next >]
Observation: Invalid action!

Action: click[B000000009]
Observation: 
[Back to Search] 
[< Prev] 
color [red][blue]
size [large]
Mug 
Price: $5.0 
Rating: N.A. 
[Description] 
[Buy Now] 

Action: think[Blue, or red?]
Observation: OK.

Action: click[blue]
Observation: You have clicked blue.

Action: click[large]
Observation: You have clicked large.

Action: click[red]
Observation: You have clicked red.

Action: click[Buy Now]
Observation: Your score (min 0.0, max 1.0): 0.75

1 0.75 0.0 0.0
-------------
"""


def make_human_log():
    goal = {"asin": "B12", "instruction_text": TASK, "attributes": ["a", "b"], "goal_options": ["red"]}
    results = {"keywords": ["red", "mug"], "page": 1, "search_result_asins": ["B01"]}
    item = {"keywords": "['red', 'mug']", "page": "2", "asin": "B12", "options": {}}
    events = [
        ("index", {}),
        ("search_results", results),
        ("search_results", results),
        ("search_results", results | {"page": 2, "search_result_asins": ["B11", "B12"]}),
        ("item_page", item),
        ("item_sub_page", item),
        ("item_page", item),
        ("item_page", item | {"options": {"color": "blue"}}),
        ("item_page", item | {"options": {"color": "red"}}),
        ("done", {"asin": "B12", "options": {"color": "red"}}),
    ]
    rows = [{"page": page, "url": "/", "goal": goal, "content": content} for page, content in events]
    rows[5]["url"] = "/item_sub_page/session/B12/words/2/Features/%7B%7D"
    rows[-1] |= {"reward": 0.75, "reward_info": {"r_type": 1, "r_att": 0.5, "r_option": 1, "r_price": True}}
    return rows

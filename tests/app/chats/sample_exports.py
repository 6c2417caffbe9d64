"""Exports to import: valid ones, and randomly mutated ones."""

import copy
import json

CHAT_ID = "9f1c0e6a5b2d4c7e8a3f6b1d0c9e7a54"
ODD_VALUES = [
    *(None, True, 0, 1, 2, 3, -1, 0.5, 2**31, 2**63 - 1, -(2**63), 2**64, 10**400, 1e18, 1e-320),
    *(float("nan"), float("inf"), [], {}, [[]], [None], ["\ud83e"], {"text": 5}, {"\udc00": {"sections": []}}),
    *("", " ", "\0", "\ud83e", "a\r\nb", "<b>x", "x" * 5000, "../..", "new", "temporary-new", CHAT_ID, "key"),
    *("user", "assistant", "tool", "interrupted", "failed", "retry", "oak", "question", "http://[", "\ue200cite"),
]
ODD_BYTES = [b'"', b"\\", b"\\ud83e", b"\0", b"\xff", b"\xed\xa0\x80", b"[", b"{", b",", b"-", b"e999", b"9" * 20]


def make_node(parent, role, *parts, recipient="all", **content):
    message = {"author": {"role": role}, "content": {"parts": list(parts), **content}, "recipient": recipient}
    return {"parent": parent, "message": message | {"create_time": None, "metadata": {"model_slug": "gpt-4o"}}}


def make_chatgpt_export(**more_nodes):
    mapping = {
        "oak": make_node("thought", "assistant", "Oak\ue200cite\ue202turn0search1\ue201, é"),
        "root": {"parent": None, "message": None},
        "system": make_node("root", "system", ""),
        "question": make_node("system", "user", {"content_type": "image_asset_pointer"}, "Name it")
        | {"children": ["call", "elm"]},
        "elm": make_node("question", "assistant", "Elm"),
        "call": make_node("question", "assistant", "search()", recipient="web"),
        "thought": make_node("call", "assistant", thoughts=[{"summary": "Trees", "content": "It has acorns."}]),
    }
    return [
        {"title": "Trees", "id": "6f-1", "update_time": 1.7e9, "mapping": mapping | more_nodes, "current_node": "oak"}
    ]


def make_parlour_export():
    """One chat that uses every field."""

    def message(number, parent, role, text, **more):
        known = {"id": number, "chat_id": CHAT_ID, "parent_id": parent, "role": role, "text": text}
        return known | {"status": "complete", "created_at": 1.7e9} | more

    material = {
        "attachments": [{"key": "key", "path": "trees.pdf"}],
        "sources": [{"text": "Oaks have acorns.", "path": "trees.pdf", "page": 2}],
        "searched_keys": ["key"],
        "notices": ["Page 3 has no text."],
    }
    metrics = {"dropped_messages": 0, "context_used": 90, "context_length": 512, "reasoning_seconds": 2.5}
    cost = {"tokens_per_second": 40.0, "first_token_seconds": 0.5, "reused_tokens": 7}
    sampling = {"temperature": 0.2, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.1, "seed": 4}
    options = {"system_prompt": "Be brief.", "sampling": sampling, "max_tokens": 9, "thinking": True}
    tree = {
        "chat": {"id": CHAT_ID, "title": "Trees", "title_is_final": False, "updated_at": 1.7e9, "is_pinned": False},
        "options": options | {"model": "absent.gguf", "collections": []},
        "messages": [
            message(1, None, "user", "Name a tree", material=material),
            message(2, 1, "assistant", "Oak [1] 🦦", model="M", reasoning="Hmm", cost=cost, **metrics),
            message(3, 1, "assistant", "Elm", status="failed", error="Oh", remedy="retry"),
        ],
        "chosen_ids": [1, 3, 2],
        "files": {"key": {"sections": [{"text": "Oaks have acorns.", "page": 2, "heading": "Oaks"}], "notice": "N"}},
    }
    return {"format": "parlour-chats", "version": 1, "chats": [tree]}


def mutate_export(random):
    """The bytes of an export with a few of its values, or of its bytes, changed."""
    export = random.choice([make_parlour_export, make_parlour_export, make_chatgpt_export])()
    if random.random() < 0.75:
        for _ in range(random.choice([1, 1, 2, 4])):
            _mutate_value(export, random)
        return json.dumps(export).encode()
    encoding = random.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
    data = bytearray(json.dumps(export, ensure_ascii=False).encode(encoding))
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(data) + 1)
        length = random.choice([0, 1, 1, 1, 20, len(data)])
        data[start : start + length] = random.choice([b"", random.randbytes(1), random.choice(ODD_BYTES)])
    return bytes(data)


def _list_locations(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _list_locations(value[key])


def _mutate_value(export, random):
    if not (locations := list(_list_locations(export))):
        return
    (holder, key), (other, other_key) = random.choices(locations, k=2)
    alike = [value for value in ODD_VALUES if type(value) is type(holder[key])]
    match random.randrange(6):
        case 0:
            del holder[key]
        case 1:
            holder[key] = copy.deepcopy(other[other_key])
        case 2 if isinstance(holder, list):
            holder.insert(random.randrange(len(holder)), copy.deepcopy(holder[key]))
        case 2:
            holder[random.choice([value for value in ODD_VALUES if isinstance(value, str)])] = holder.pop(key)
        case kind:
            holder[key] = copy.deepcopy(random.choice(ODD_VALUES if kind == 3 else alike))

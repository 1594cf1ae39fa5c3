"""Chats in the shape of ChatGPT's export."""

MAY_2 = 1746178200


def chatgpt_node(parent, role, *parts, kind="text", **fields):
    message = {
        "author": {"role": role},
        "content": {"content_type": kind, "parts": parts},
        "recipient": "all",
    }
    return {"parent": parent, "message": message | {"create_time": None, "metadata": {}} | fields}


def chatgpt_chat(id, *texts, at=MAY_2):
    """The user speaks first."""
    mapping = {
        str(n): chatgpt_node(str(n - 1), "assistant" if n % 2 else "user", text, create_time=at + n)
        for n, text in enumerate(texts)
    }
    return {
        "id": id,
        "title": None,
        "create_time": at,
        "current_node": str(len(texts) - 1),
        "mapping": mapping,
    }

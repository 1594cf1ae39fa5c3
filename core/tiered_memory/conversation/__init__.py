"""A chat turn: recall before the model, record after it. Every adapter goes through here."""

from tiered_memory.conversation.conversation import Conversation
from tiered_memory.conversation.dicts import Message
from tiered_memory.conversation.options import ConversationOptions, adapter_scope

__all__ = ["Conversation", "ConversationOptions", "Message", "adapter_scope"]

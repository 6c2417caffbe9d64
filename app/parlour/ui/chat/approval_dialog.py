"""Asks the user to approve sending text to a server, or downloading the embedding model."""

from concurrent.futures import Future

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from parlour.providers.remote.addresses import describe_destination, get_display_host
from parlour.services.approval import ApprovalRequest, ConsentRequest
from parlour.ui.widgets.base_dialog import open_confirmation
from parlour.utils.formatting import format_size

_MAX_LISTED_DOCUMENTS = 8


def show_approval_dialog(parent: QWidget, request: ApprovalRequest) -> Future[bool]:
    """Open the question. The future gets the answer on the GUI thread."""
    if isinstance(request, ConsentRequest):
        dialog = open_confirmation(parent, *_format_consent_request(request), "Send")
    else:
        question = (
            "To search documents by their meaning, Parlour needs a small model from Hugging Face "
            f"({format_size(request.size_bytes)}). It is downloaded once. Your documents are searched on this computer."
        )
        dialog = open_confirmation(parent, "Download the search model?", question, "Download")
    answer: Future[bool] = Future()
    answer.set_running_or_notify_cancel()  # a running future cannot be cancelled, so it always accepts the answer
    dialog.finished.connect(lambda result: answer.set_result(bool(result)), Qt.ConnectionType.SingleShotConnection)
    return answer


def _format_consent_request(request: ConsentRequest) -> tuple[str, str]:
    """Return the dialog's title and its question."""
    address, names = request.model.address, list(dict.fromkeys(request.documents.values()))
    unlisted_count = len(names[_MAX_LISTED_DOCUMENTS:])
    listed = ", ".join(names[:_MAX_LISTED_DOCUMENTS]) + (f" and {unlisted_count} more" if unlisted_count else "")
    parts = ["this chat’s messages and system prompt"] if request.includes_history else []
    parts += [f"text from {listed}"] if names else []
    subject = "this chat" if request.includes_history else "this document" if len(names) == 1 else "these documents"
    question = (
        f"For {request.model.name} to answer, {', and '.join(parts)} must {describe_destination(address)}.\n\n"
        "Whoever runs the server can read and keep what it is sent."
    )
    return f"Send {subject} to {get_display_host(address)}?", question

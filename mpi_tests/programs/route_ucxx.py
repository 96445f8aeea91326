"""Two lines send, from one UCXX worker to another."""

from ucxx._lib.arr import Array
from ucxx._lib.libucxx import UCXContext, UCXWorker, UCXXTag

context, tag = UCXContext(), UCXXTag(1)
sender, receiver = UCXWorker(context), UCXWorker(context)
endpoint = sender.create_endpoint_from_worker_address(receiver.address, False)
small, large = Array(bytearray(100)), Array(bytearray(400_000))
inboxes = [Array(bytearray(array.nbytes)) for array in (small, large)]
for _ in range(3):
    requests = [receiver.tag_recv(inbox, tag) for inbox in inboxes]
    requests.append(endpoint.tag_send(small, tag))  # small
    requests.append(endpoint.tag_send(large, tag))  # large
    while not all(request.completed for request in requests):
        sender.progress()
        receiver.progress()

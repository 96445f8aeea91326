"""`watch`: one run of a program with libwatch inside it, and the checks on what that recorded."""

"""Turns plans into graphs of linear, conv, reshape and transpose. One lowering serves all."""

"""The one model: guaranteed order, engines, recorded timing and data flow."""

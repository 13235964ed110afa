"""Pure numerical methods. They take checked arrays and never raise."""

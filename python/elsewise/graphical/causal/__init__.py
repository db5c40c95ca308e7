"""The directed model of real outcomes given their causes."""

"""Op packages inside Qualcomm's library, through its C interface for them, QHPI."""

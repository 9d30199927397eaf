"""The outlier detector's scores, threshold, initial fit and updates."""

"""The operations that dominate a step: as formulas for any device, and fused for the CPU."""

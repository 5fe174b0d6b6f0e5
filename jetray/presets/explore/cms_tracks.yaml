# The cms preset with only charged particles above 1 GeV, as in the paper's medoid and t-SNE figures.
preset: cms

read:
  charged_only: true
  particle_min_pt: 1

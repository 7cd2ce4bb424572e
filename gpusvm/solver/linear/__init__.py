"""Problems with the linear kernel, solved through the weights w = Xᵀβ in place of kernel values.

Variable i has a row x_i and a signed bound c_i. The intercepts are columns of X too. With the
gradient g = p − Xw, and the margin's shortfall m_i = sign(c_i) g_i, the primal problem is

    minimise ½ Σ ridge_k w_k² + totals · w + Σ |c_i| loss(m_i),

where the loss is max(m, 0) or its square. A feature has a ridge of one. LIBLINEAR's intercept has a
ridge too, and LIBSVM's has none, which fixes a sum of β at its entry in `totals`.

In the dual, β_i = c_i α_i. The hinge has α in [0, 1], and its square has α ≥ 0. At the optimum,

    the residual  ridge * w + totals − Xᵀβ  is zero, and
    each α_i is the loss's slope at m_i.

coordinate.py keeps the first condition and works towards the second. newton.py holds w as an
unknown of its own, so it stays right where Xᵀβ would cancel.
"""
